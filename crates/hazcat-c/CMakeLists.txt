# Builds and installs Hazcat's C and C++ libraries. Cargo does the compiling.
cmake_minimum_required(VERSION 3.16)
get_filename_component(workspace "${CMAKE_CURRENT_SOURCE_DIR}/../.." ABSOLUTE)
file(STRINGS "${workspace}/Cargo.toml" version REGEX "^version = " LIMIT_COUNT 1)
string(REGEX MATCH "[0-9.]+" version "${version}")
project(hazcat VERSION ${version} LANGUAGES C)

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

find_program(CARGO cargo HINTS "$ENV{HOME}/.cargo/bin")
if(NOT CARGO)
  message(FATAL_ERROR "Building Hazcat needs Rust; install it with rustup")
endif()
set(HAZCAT_CARGO_TARGET "" CACHE STRING "Rust's name of the machine to build for, if not this one")
set(HAZCAT_CARGO_TARGET_DIR "${CMAKE_CURRENT_BINARY_DIR}/target" CACHE PATH "Where cargo builds")

if(CMAKE_BUILD_TYPE STREQUAL "Debug")
  set(flags --profile dev)
  set(folder debug)
else()
  set(flags --profile c-library)
  set(folder c-library)
endif()
if(HAZCAT_CARGO_TARGET)
  list(APPEND flags --target ${HAZCAT_CARGO_TARGET})
  set(folder ${HAZCAT_CARGO_TARGET}/${folder})
elseif(CMAKE_CROSSCOMPILING)
  message(FATAL_ERROR "Set HAZCAT_CARGO_TARGET too, as in -DHAZCAT_CARGO_TARGET=aarch64-unknown-linux-gnu")
endif()

# Cargo knows what is out of date, so it runs in every build.
add_custom_target(hazcat_library ALL
  COMMAND ${CARGO} build --locked --package hazcat-c ${flags} --target-dir ${HAZCAT_CARGO_TARGET_DIR}
  WORKING_DIRECTORY ${workspace}
  USES_TERMINAL VERBATIM)

# build.rs gives the library this SONAME. Its number changes only if the C interface breaks.
set(soname libhazcat.so.1)
set(shared ${soname}.${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}.${PROJECT_VERSION_PATCH})
set(built ${HAZCAT_CARGO_TARGET_DIR}/${folder}/libhazcat_c)
set(generated ${CMAKE_CURRENT_BINARY_DIR})
file(CREATE_LINK ${shared} ${generated}/${soname} SYMBOLIC)
file(CREATE_LINK ${soname} ${generated}/libhazcat.so SYMBOLIC)
install(PROGRAMS ${built}.so DESTINATION ${CMAKE_INSTALL_LIBDIR} RENAME ${shared})
install(FILES ${built}.a DESTINATION ${CMAKE_INSTALL_LIBDIR} RENAME libhazcat.a)
install(FILES ${generated}/${soname} ${generated}/libhazcat.so DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(DIRECTORY include/hazcat DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES ${workspace}/LICENSE-APACHE ${workspace}/LICENSE-MIT DESTINATION ${CMAKE_INSTALL_DOCDIR})

# Both descriptions find the files from their own place, so the prefix can be moved.
file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/hazcat-config.cmake.in hazcat-config.cmake @ONLY)
configure_file(cmake/hazcat.pc.in hazcat.pc @ONLY)
write_basic_package_version_file(hazcat-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${generated}/hazcat-config.cmake ${generated}/hazcat-config-version.cmake
  DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/hazcat)
install(FILES ${generated}/hazcat.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# `cpack --config build/CPackConfig.cmake` makes an archive of all that is installed.
set(CPACK_GENERATOR TGZ)
include(CPack)
