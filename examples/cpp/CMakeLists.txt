# The C and C++ examples, on an installed Hazcat. docs/cpp.md has the commands.
cmake_minimum_required(VERSION 3.18)
project(hazcat_examples LANGUAGES C CXX)
find_package(hazcat REQUIRED)

add_executable(camera camera.cpp)
target_link_libraries(camera PRIVATE hazcat::cpp)

add_executable(viewer viewer.c)
target_link_libraries(viewer PRIVATE hazcat::c)

include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  add_executable(filter filter.cu)
  target_compile_features(filter PRIVATE cuda_std_17)
  # As the pipeline's own kernel is compiled, so that both round alike.
  target_compile_options(filter PRIVATE --use_fast_math)
  target_link_libraries(filter PRIVATE hazcat::cpp)
endif()

find_package(rcl QUIET)
find_package(std_msgs QUIET)
if(rcl_FOUND AND std_msgs_FOUND)
  add_executable(ros_node ros_node.cpp)
  target_link_libraries(ros_node PRIVATE hazcat::cpp rcl::rcl ${std_msgs_TARGETS})
endif()
