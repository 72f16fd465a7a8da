# The demonstration's filter, on an installed Hazcat. With nvcc it can use a GPU too.
cmake_minimum_required(VERSION 3.18)
project(hazcat_demo LANGUAGES CXX)
find_package(hazcat REQUIRED)

include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  set(CMAKE_CUDA_STANDARD 17)
  set_source_files_properties(filter.cpp PROPERTIES LANGUAGE CUDA)
endif()

add_executable(filter filter.cpp)
target_link_libraries(filter PRIVATE hazcat::cpp)
