# GoogleTest and RapidCheck for a cross build, which cannot use the machine's own.
cmake_minimum_required(VERSION 3.22)
project(mx_test_libraries LANGUAGES C CXX)
include(../Sources.cmake)

unpack_source(rapidcheck
  https://deb.debian.org/debian/pool/main/r/rapidcheck/rapidcheck_0~1033-08b5058.orig.tar.xz
  ebb215f93a10cf1c48367b7fdd33dbba68724ead11126b94eeefa215a20bebf4)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_UNITY_BUILD ON)
add_compile_options(-w)
add_subdirectory(${CMAKE_BINARY_DIR}/src/rapidcheck rapidcheck)
add_subdirectory(/usr/src/googletest googletest)
