# A user's project, which test_installed.py builds outside the checkout.
cmake_minimum_required(VERSION 3.16)
project(hazcat_tests LANGUAGES C CXX)
find_package(hazcat 0.1 REQUIRED)
find_package(Threads REQUIRED)
add_compile_options(-Wall -Wextra -Wpedantic -Werror)

function(program source)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE Threads::Threads ${ARGN})
endfunction()

# It replaces malloc, as the sanitisers would.
program(allocations.cpp hazcat::cpp)

add_compile_options(-g -fsanitize=address,undefined -fno-sanitize-recover=all)
add_link_options(-fsanitize=address,undefined)
program(plain_c.c hazcat::c_static)
program(peer.cpp hazcat::cpp)
program(features.cpp hazcat::cpp)
program(no_exceptions.cpp hazcat::cpp_static)
target_compile_options(no_exceptions PRIVATE -fno-exceptions -fno-rtti)

find_path(OPENCV_INCLUDE opencv2/core.hpp PATH_SUFFIXES opencv4 REQUIRED)
program(opencv.cpp hazcat::cpp opencv_core)
target_include_directories(opencv SYSTEM PRIVATE ${OPENCV_INCLUDE})
