cmake_minimum_required(VERSION 3.22)
project(mx VERSION 0.1.0 LANGUAGES C CXX)

option(MX_BUILD_TESTS "Build the tests and examples" OFF)
set(MX_SANITIZE "" CACHE STRING "Value for -fsanitize, such as address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_INSTALL_RPATH "$ORIGIN/../lib")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# Contraction would let the compiler round one formula differently in two places.
add_compile_options(-Wall -Wextra -ffp-contract=off -ffunction-sections -fdata-sections)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  add_compile_options(-Wno-restrict)  # raised wrongly inside std::string
endif()
if(MX_SANITIZE)
  add_compile_options(-fsanitize=${MX_SANITIZE} -fno-sanitize-recover=all -g1
                      -Wno-maybe-uninitialized)  # instrumentation sets it off wrongly
  add_link_options(-fsanitize=${MX_SANITIZE})
endif()

include(packaging/cmake/Dependencies.cmake)
include(packaging/cmake/Layer.cmake)

add_subdirectory(lib)
add_subdirectory(bindings)

install(TARGETS mx mx_cli LIBRARY DESTINATION lib RUNTIME DESTINATION bin)
install(DIRECTORY include/ bindings/cpp/include/ DESTINATION include)

if(MX_BUILD_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
