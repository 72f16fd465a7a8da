# Lets colcon build the middleware. Cargo does the work.
cmake_minimum_required(VERSION 3.16)
project(rmw_hazcat LANGUAGES C CXX)

find_package(ament_cmake REQUIRED)
find_package(rmw REQUIRED)
find_program(CARGO cargo HINTS "$ENV{HOME}/.cargo/bin")
if(NOT CARGO)
  message(FATAL_ERROR "rmw_hazcat needs Rust; install it with rustup")
endif()

if(CMAKE_BUILD_TYPE STREQUAL "Debug")
  set(profile dev)
  set(profile_folder debug)
else()
  set(profile release)
  set(profile_folder release)
endif()

# Cargo knows what is out of date, so it runs in every build.
add_custom_target(library ALL
  COMMAND ${CARGO} build --locked --package rmw-hazcat --profile ${profile}
    --target-dir ${CMAKE_BINARY_DIR}/target
  WORKING_DIRECTORY ${CMAKE_SOURCE_DIR}
  USES_TERMINAL)
install(PROGRAMS ${CMAKE_BINARY_DIR}/target/${profile_folder}/librmw_hazcat.so DESTINATION lib)

register_rmw_implementation(
  "c:rosidl_typesupport_c:rosidl_typesupport_introspection_c"
  "cpp:rosidl_typesupport_cpp:rosidl_typesupport_introspection_cpp")
ament_export_libraries(rmw_hazcat)
ament_package()
