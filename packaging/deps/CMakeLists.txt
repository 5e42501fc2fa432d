# The libraries inside libmx, built static and hidden, since a host may have its own copies.
include(CheckIncludeFileCXX)
include(Fetch.cmake)
include(Pins.cmake)

# mx spends little time in their compiled code, and -O1 builds it much sooner.
add_compile_options(-w $<$<CONFIG:Release>:-O1>)
if(MX_SANITIZE MATCHES undefined)
  add_compile_options(-fno-sanitize=undefined)  # they do some things knowingly
endif()
set(CMAKE_EXPORT_COMPILE_COMMANDS OFF)
set(CMAKE_C_EXTENSIONS ON)

# mx_add_dependency(NAME FOLDER [SUFFIX .cc] [SOURCES STEM...] [INCLUDES PATH...] [DEFINES ...]
#                   [LINKS ...]) adds the target deps::NAME. Paths are relative to FOLDER.
function(mx_add_dependency name folder)
  cmake_parse_arguments(PARSE_ARGV 2 library "" "SUFFIX" "SOURCES;INCLUDES;DEFINES;LINKS")
  list(TRANSFORM library_INCLUDES PREPEND ${folder}/)
  if(library_SOURCES)
    list(TRANSFORM library_SOURCES REPLACE ".+" "${folder}/\\0${library_SUFFIX}")
    add_library(deps_${name} STATIC EXCLUDE_FROM_ALL ${library_SOURCES})
    set(scope PUBLIC)
  else()
    add_library(deps_${name} INTERFACE)
    set(scope INTERFACE)
  endif()
  add_library(deps::${name} ALIAS deps_${name})
  target_include_directories(deps_${name} SYSTEM ${scope} ${library_INCLUDES})
  target_compile_definitions(deps_${name} ${scope} ${library_DEFINES})
  target_link_libraries(deps_${name} ${scope} ${library_LINKS})
endfunction()

include(Protobuf.cmake)

set(generated ${CMAKE_CURRENT_BINARY_DIR}/sentencepiece)
set(sentencepiece ${sentencepiece}/sentencepiece)
configure_file(${sentencepiece}/config.h.in ${generated}/config.h)
mx_generate_messages(messages ${generated} ${sentencepiece}/src sentencepiece sentencepiece_model)
mx_add_dependency(sentencepiece ${sentencepiece}/src SUFFIX .cc
  SOURCES bpe_model char_model filesystem model_factory model_interface normalizer
          sentencepiece_processor unigram_model util word_model
  INCLUDES . LINKS deps::protobuf)
target_sources(deps_sentencepiece PRIVATE ${messages})
target_include_directories(deps_sentencepiece SYSTEM
  PUBLIC ${generated} PRIVATE ${sentencepiece}/third_party/darts_clone)
set_source_files_properties(${sentencepiece}/src/sentencepiece_processor.cc PROPERTIES
                            SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_options(deps_sentencepiece PRIVATE $<$<CONFIG:Release>:-O2>
                       -include ${CMAKE_CURRENT_SOURCE_DIR}/sentencepiece_prelude.h)
add_custom_target(deps_messages DEPENDS ${messages})
add_dependencies(deps_sentencepiece deps_messages)

# mx has kernels for AVX-512 with and without VNNI, AVX2, SSE4 and NEON. Other targets would add
# build time and no speed, as would emulated vectors in place of the scalar kernels.
set(unused HWY_SSE2 HWY_SSSE3 HWY_AVX3_ZEN4 HWY_AVX3_SPR HWY_AVX10_2)
if(MX_SANITIZE STREQUAL thread)
  list(APPEND unused HWY_SSE4 HWY_AVX3 HWY_AVX3_DL)  # that build's tests run on only one set
endif()
list(JOIN unused | unused)
set(definitions HWY_STATIC_DEFINE HWY_BROKEN_EMU128=1 "HWY_DISABLED_TARGETS=(${unused})")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  # Turns off Highway's detection on Arm, which would add SVE and more kinds of NEON.
  list(APPEND definitions TOOLCHAIN_MISS_SYS_AUXV_H)
endif()
mx_add_dependency(highway ${highway} SUFFIX .cc
  SOURCES hwy/abort hwy/targets INCLUDES . DEFINES ${definitions})

mx_add_dependency(utf8proc ${utf8proc} SUFFIX .c
  SOURCES utf8proc INCLUDES . DEFINES UTF8PROC_STATIC)

# Only the half that reads.
mx_add_dependency(minizip ${zlib} SUFFIX .c
  SOURCES adler32 crc32 inffast inflate inftrees zutil contrib/minizip/ioapi contrib/minizip/unzip
  INCLUDES .)
set_target_properties(deps_minizip PROPERTIES UNITY_BUILD OFF)

# Boost.JSON's compiled part comes as one header.
mx_add_dependency(json ${boost}/include SUFFIX .hpp
  SOURCES boost/json/src INCLUDES . DEFINES BOOST_JSON_NO_LIB BOOST_CONTAINER_NO_LIB)
set_source_files_properties(${boost}/include/boost/json/src.hpp PROPERTIES LANGUAGE CXX)

mx_add_dependency(cli11 ${cli11} INCLUDES include)
mx_add_dependency(nlohmann_json ${nlohmann_json} INCLUDES include)

if(MX_HAS_MDSPAN)
  mx_add_dependency(mdspan "")
else()
  file(CONFIGURE OUTPUT standard/mdspan CONTENT
       "#include <experimental/mdspan>\nnamespace std { using experimental::mdspan; }\n")
  mx_add_dependency(mdspan ${mdspan} INCLUDES include)
  target_include_directories(deps_mdspan SYSTEM INTERFACE ${CMAKE_CURRENT_BINARY_DIR}/standard)
endif()

block()
  set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
  set(CMAKE_UNITY_BUILD OFF)
  set(BUILD_SHARED_LIBS OFF)
  set(PCRE2_BUILD_PCRE2GREP OFF)
  set(PCRE2_BUILD_TESTS OFF)
  set(PCRE2_SHOW_REPORT OFF)
  set(PCRE2_STATIC_PIC ON)
  set(PCRE2_SUPPORT_JIT ON CACHE BOOL "")
  set(CMAKE_MESSAGE_LOG_LEVEL WARNING)
  add_subdirectory(${pcre2} pcre2 EXCLUDE_FROM_ALL SYSTEM)
endblock()
mx_add_dependency(pcre2 "" DEFINES PCRE2_CODE_UNIT_WIDTH=8 LINKS pcre2-8-static)

if(MX_WITH_GLOO)
  # Its TCP transport alone.
  file(GLOB sources RELATIVE ${gloo} ${gloo}/gloo/transport/*.cc ${gloo}/gloo/transport/tcp/*.cc)
  mx_add_dependency(gloo ${gloo}
    SOURCES ${sources} gloo/common/linux.cc gloo/common/logging.cc gloo/common/utils.cc INCLUDES .)
  set(GLOO_VERSION_MAJOR 0)
  set(GLOO_VERSION_MINOR 5)
  set(GLOO_VERSION_PATCH 0)
  set(GLOO_HAVE_TRANSPORT_TCP ON)
  configure_file(${gloo}/gloo/config.h.in gloo/gloo/config.h)
  target_include_directories(deps_gloo SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR}/gloo)
  set_source_files_properties(${gloo}/gloo/transport/tcp/loop.cc PROPERTIES
                              SKIP_UNITY_BUILD_INCLUSION ON)
endif()

# A cross build cannot link the machine's own GoogleTest and RapidCheck.
if(MX_BUILD_TESTS AND CMAKE_CROSSCOMPILING)
  file(GLOB_RECURSE sources RELATIVE ${rapidcheck} ${rapidcheck}/src/*.cpp)
  mx_add_dependency(rapidcheck ${rapidcheck}
    SOURCES ${sources} INCLUDES include extras/gtest/include)
  add_library(rapidcheck ALIAS deps_rapidcheck)
  mx_add_dependency(gmock /usr/src/googletest SUFFIX .cc
    SOURCES googletest/src/gtest-all googlemock/src/gmock-all
    INCLUDES googletest googletest/include googlemock googlemock/include)
  add_library(GTest::gmock ALIAS deps_gmock)
endif()
