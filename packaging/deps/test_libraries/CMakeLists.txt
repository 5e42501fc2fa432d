# GoogleTest and RapidCheck for a cross build, which cannot use the machine's own.
cmake_minimum_required(VERSION 3.22)
project(mx_test_libraries LANGUAGES C CXX)
include(../Sources.cmake)

# Both are the distribution's own versions, as in a native build.
if(NOT EXISTS ${CMAKE_BINARY_DIR}/src/rapidcheck)
  download_through_apt(rapidcheck ${CMAKE_BINARY_DIR})
  file(GLOB archive ${CMAKE_BINARY_DIR}/rapidcheck_*.orig.tar.*)
  file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${CMAKE_BINARY_DIR}/src/rapidcheck)
endif()

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_UNITY_BUILD ON)
add_compile_options(-w)
add_subdirectory(${CMAKE_BINARY_DIR}/src/rapidcheck rapidcheck)
add_subdirectory(/usr/src/googletest googletest)
