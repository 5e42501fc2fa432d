cmake_minimum_required(VERSION 4.4)
project(mx VERSION 0.1.0 DESCRIPTION "Mixture-of-Experts inference for embedding" LANGUAGES C CXX)
include(packaging/cmake/Compilers.cmake)

option(MX_BUILD_TESTS "Build the tests and examples" OFF)
option(MX_MINIMAL "Build only the static library, with no plugins and no command" OFF)
option(MX_STATIC_RUNTIME "Link the C++ runtime in, for machines whose own is older" OFF)
option(MX_WITH_GLOO "Build the plugin that connects ranks" ON)
option(CMAKE_UNITY_BUILD "Compile each target as one unit, which is several times quicker" ON)
set(MX_BINDINGS "" CACHE STRING "Languages to build bindings for: any of python;java;csharp")
set(MX_SANITIZE "" CACHE STRING "Value for -fsanitize, such as address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

set(CMAKE_C_STANDARD 23)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# Contraction would let the compiler round one formula differently in two places.
add_compile_options(-Wall -Wextra -ffp-contract=off -ffunction-sections -fdata-sections)
# Otherwise GCC 16 drops stores that precede a `new` that throws, which corrupts even std::deque.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-fno-assume-sane-operators-new-delete>)
if(MX_SANITIZE)
  add_compile_options(-fsanitize=${MX_SANITIZE} -fno-sanitize-recover=all -g1
                      -Wno-maybe-uninitialized)  # instrumentation sets it off wrongly
  add_link_options(-fsanitize=${MX_SANITIZE})
endif()
if(MX_STATIC_RUNTIME)
  add_link_options(-static-libstdc++ LINKER:--exclude-libs,libstdc++.a)
  link_libraries(gcc)  # std::format calls helpers that an older libgcc_s lacks
endif()
if(MX_MINIMAL)
  set(MX_WITH_CUDA OFF CACHE BOOL "" FORCE)
  set(MX_WITH_GLOO OFF CACHE BOOL "" FORCE)
endif()

find_package(Threads REQUIRED)
include(packaging/cmake/Layer.cmake)
include(packaging/cmake/Licenses.cmake)

add_subdirectory(packaging/deps)
add_subdirectory(lib)
add_subdirectory(bindings)
include(packaging/cmake/Install.cmake)

if(MX_BUILD_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
