# The demonstration's filter, on an installed Hazcat. With nvcc it can use a GPU too.
cmake_minimum_required(VERSION 3.18)
project(hazcat_demo LANGUAGES CXX)
find_package(hazcat REQUIRED)

add_executable(filter filter.cpp)
target_link_libraries(filter PRIVATE hazcat::cpp)

include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  set_source_files_properties(filter.cpp PROPERTIES LANGUAGE CUDA)
  target_compile_features(filter PRIVATE cuda_std_17)
  if(NOT CMAKE_CUDA_ARCHITECTURES)
    set_property(TARGET filter PROPERTY CUDA_ARCHITECTURES OFF) # Leaves the choice to nvcc.
  endif()
endif()
