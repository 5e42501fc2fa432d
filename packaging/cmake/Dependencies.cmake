# Builds packaging/deps once, at configure time, and imports its static libraries.
set(MX_DEPS_DIR ${PROJECT_BINARY_DIR}/deps CACHE PATH
    "Where the third-party libraries are built; several build trees can share one")
set(MX_DEPS_ARCHIVES "" CACHE PATH "A folder that already holds their source archives")

find_package(Threads REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)

include(ProcessorCount)
ProcessorCount(jobs)
file(MAKE_DIRECTORY ${MX_DEPS_DIR})
set(log ${MX_DEPS_DIR}/build.log)
message(STATUS "Building third-party libraries (a few minutes, once); see ${log}")
execute_process(
  COMMAND ${CMAKE_COMMAND} -S ${PROJECT_SOURCE_DIR}/packaging/deps -B ${MX_DEPS_DIR}
          -G ${CMAKE_GENERATOR} -DMX_DEPS_ARCHIVES=${MX_DEPS_ARCHIVES} -Wno-deprecated
          --no-warn-unused-cli
  OUTPUT_FILE ${log} COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND ${CMAKE_COMMAND} --build ${MX_DEPS_DIR} --parallel ${jobs}
                OUTPUT_FILE ${log} COMMAND_ERROR_IS_FATAL ANY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
             ${PROJECT_SOURCE_DIR}/packaging/deps/CMakeLists.txt)

function(mx_import name archive headers)
  add_library(deps::${name} STATIC IMPORTED GLOBAL)
  set_target_properties(deps::${name} PROPERTIES
    IMPORTED_LOCATION ${MX_DEPS_DIR}/lib/lib${archive}.a
    INTERFACE_INCLUDE_DIRECTORIES ${MX_DEPS_DIR}/${headers})
endfunction()

mx_import(protobuf protobuf src/protobuf/src)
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
# AVX3_DL is AVX-512 with VNNI. SSSE3 would add build time for machines that SCALAR covers.
target_compile_definitions(deps::highway INTERFACE
  HWY_STATIC_DEFINE HWY_WANT_AVX3_DL "HWY_DISABLED_TARGETS=(HWY_SSSE3)")

set(MX_PROTOC ${MX_DEPS_DIR}/protoc)
