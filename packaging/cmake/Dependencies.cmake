# Builds packaging/deps once, at configure time, and imports its static libraries.
set(MX_DEPS_DIR ${PROJECT_BINARY_DIR}/deps CACHE PATH
    "Where the third-party libraries are built; several build trees can share one")
set(MX_DEPS_ARCHIVES "" CACHE PATH "A folder that already holds their source archives")

find_package(Threads REQUIRED)

set(deps_options -DMX_DEPS_ARCHIVES=${MX_DEPS_ARCHIVES})
if(CMAKE_TOOLCHAIN_FILE)
  list(APPEND deps_options --toolchain ${CMAKE_TOOLCHAIN_FILE})
endif()
if(DEFINED MX_WITH_GLOO)
  list(APPEND deps_options -DMX_WITH_GLOO=${MX_WITH_GLOO})
else()
  list(APPEND deps_options -UMX_WITH_GLOO)  # another tree may have left its own choice
endif()

# AVX3_DL is AVX-512 with VNNI. SSSE3 would add build time for machines that SCALAR covers.
set(highway_definitions HWY_STATIC_DEFINE HWY_WANT_AVX3_DL "HWY_DISABLED_TARGETS=(HWY_SSSE3)")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  # Turns off Highway's detection on Arm, which adds SVE and takes NEON only together with AES.
  list(APPEND highway_definitions TOOLCHAIN_MISS_SYS_AUXV_H)
  list(APPEND deps_options -DCMAKE_CXX_FLAGS=-DTOOLCHAIN_MISS_SYS_AUXV_H)
endif()

# A folder that another copy of the sources has set up can only be updated from that copy.
set(recipe ${PROJECT_SOURCE_DIR}/packaging/deps)
if(EXISTS ${MX_DEPS_DIR}/CMakeCache.txt)
  load_cache(${MX_DEPS_DIR} READ_WITH_PREFIX shared_ CMAKE_HOME_DIRECTORY)
  set(recipe ${shared_CMAKE_HOME_DIRECTORY})
endif()

include(ProcessorCount)
ProcessorCount(jobs)
file(MAKE_DIRECTORY ${MX_DEPS_DIR})
set(log ${MX_DEPS_DIR}/build.log)
message(STATUS "Building third-party libraries (a few minutes, once); see ${log}")
execute_process(
  COMMAND ${CMAKE_COMMAND} -DMX_DEPS_ARCHIVES=${MX_DEPS_ARCHIVES}
          -P ${PROJECT_SOURCE_DIR}/packaging/deps/HeaderLibraries.cmake
  WORKING_DIRECTORY ${MX_DEPS_DIR} COMMAND_ERROR_IS_FATAL ANY)
execute_process(
  COMMAND ${CMAKE_COMMAND} -S ${recipe} -B ${MX_DEPS_DIR}
          -G ${CMAKE_GENERATOR} -DCMAKE_MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM} ${deps_options}
          -Wno-deprecated --no-warn-unused-cli
  OUTPUT_FILE ${log} COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND ${CMAKE_COMMAND} --build ${MX_DEPS_DIR} --parallel ${jobs}
                OUTPUT_FILE ${log} COMMAND_ERROR_IS_FATAL ANY)
file(GLOB recipes ${PROJECT_SOURCE_DIR}/packaging/deps/*.*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${recipes})

function(mx_import name archive headers)
  add_library(deps::${name} STATIC IMPORTED GLOBAL)
  set_target_properties(deps::${name} PROPERTIES
    IMPORTED_LOCATION ${MX_DEPS_DIR}/lib/lib${archive}.a
    INTERFACE_INCLUDE_DIRECTORIES ${MX_DEPS_DIR}/${headers})
endfunction()

mx_import(protobuf protobuf-lite src/protobuf/src)
mx_import(sentencepiece sentencepiece src/sentencepiece/src)
mx_import(highway hwy src/highway)
mx_import(pcre2 pcre2-8 pcre2)
mx_import(utf8proc utf8proc src/utf8proc)
mx_import(minizip minizip src/zlib)
target_link_libraries(deps::sentencepiece INTERFACE deps::protobuf)
target_include_directories(deps::sentencepiece INTERFACE ${MX_DEPS_DIR}/src/sentencepiece)
target_compile_definitions(deps::sentencepiece INTERFACE _USE_INTERNAL_STRING_VIEW)
target_compile_definitions(deps::pcre2 INTERFACE PCRE2_CODE_UNIT_WIDTH=8 PCRE2_STATIC)
target_compile_definitions(deps::utf8proc INTERFACE UTF8PROC_STATIC)
target_compile_definitions(deps::highway INTERFACE ${highway_definitions})

function(mx_import_headers name source)
  add_library(${name} INTERFACE IMPORTED GLOBAL)
  target_include_directories(${name} INTERFACE ${MX_DEPS_DIR}/src/${source}/include)
endfunction()

mx_import_headers(nlohmann_json::nlohmann_json nlohmann-json3)
mx_import_headers(CLI11::CLI11 cli11)

set(MX_PROTOC ${MX_DEPS_DIR}/protoc)
