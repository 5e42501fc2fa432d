# The libraries inside libmx, built static, position-independent and hidden. Distributions' builds
# do not serve: their sentencepiece exports a second protobuf, and their archives are not PIC.
cmake_minimum_required(VERSION 3.22)
project(mx_deps LANGUAGES C CXX)
include(Sources.cmake)

unpack_source(protobuf https://github.com/protocolbuffers/protobuf/archive/v3.21.12.tar.gz
  930c2c3b5ecc6c9c12615cf5ad93f1cd6e12d0aba862b572e076259970ac3a53)
unpack_source(sentencepiece https://github.com/google/sentencepiece/archive/v0.1.97.tar.gz
  41c3a07f315e3ac87605460c8bb8d739955bc8e7f478caec4017ef9b7d78669b
  56430381f45dc6debfd2e0cbde4f039f9499c49ca825af184b0cbf318c17a18f)  # as Debian packs it
unpack_source(highway https://github.com/google/highway/archive/refs/tags/1.0.3.tar.gz
  566fc77315878473d9a6bd815f7de78c73734acdcb745c3dde8579560ac5440e)
unpack_source(pcre2
  https://github.com/PCRE2Project/pcre2/releases/download/pcre2-10.42/pcre2-10.42.tar.gz
  c33b418e3b936ee3153de2c61cc638e7e4fe3156022a5c77d0711bcbb9d64f1f)
unpack_source(utf8proc https://github.com/JuliaStrings/utf8proc/archive/v2.8.0.tar.gz
  a0a60a79fe6f6d54e7d411facbfcc867a6e198608f2cd992490e46f04b1bcecc)
unpack_source(zlib https://github.com/madler/zlib/releases/download/v1.2.13/zlib-1.2.13.tar.gz
  b3a24de97a8fdbc835b9833169501030b8977031bcb54b3b3ac13740f846ab30
  71feb7947e3c00ef125f83b79a4e529bde31171e5babe48b391f06758d1ab0a1)  # as Debian packs it

# A failed check must throw, and nothing may write to the host's standard error.
replace_in_source(sentencepiece/src/common.h "std::cerr" "::sentencepiece::error::Discard()")
replace_in_source(sentencepiece/src/common.h "~Die() {" "~Die() noexcept(false) {")
replace_in_source(sentencepiece/src/common.h "void Abort();" [[
struct Sink : std::ostream { Sink() : std::ostream(nullptr) {} };
inline std::ostream &Discard(Sink &&sink = Sink()) { return sink; }
void Abort(void);]])
replace_in_source(sentencepiece/src/error.cc
  [[std::cerr << "Program terminated with an unrecoverable error." << std::endl;]]
  [[throw std::runtime_error("a check failed in sentencepiece");]])
replace_in_source(highway/hwy/targets.cc "#include <atomic>" "#include <stdexcept>\n#include <atomic>")
replace_in_source(highway/hwy/targets.cc
  [[fprintf(stderr, "Abort at %s:%d: %s\n", file, line, buf);]] "throw std::runtime_error(buf);")

# A list must own each new item before anything else can run out of memory.
set(lists protobuf/src/google/protobuf/repeated_ptr_field.h)
replace_in_source(${lists} "    typename TypeHandler::Type* result =\n        TypeHandler::NewFromPrototype("
  "    Reserve(current_size_ + 1);\n    auto* result = TypeHandler::NewFromPrototype(")
replace_in_source(${lists} "our_elems[i] = new_elem;" "our_elems[i] = new_elem, ++rep_->allocated_size;")
replace_in_source(${lists} ": RepeatedPtrFieldBase() {\n  MergeFrom(other);"
                           ": RepeatedPtrField() {\n  MergeFrom(other);")
replace_in_source(sentencepiece/src/freelist.h "T* chunk = new T[chunk_size_];"
  "if (freelist_.size() == freelist_.capacity()) freelist_.reserve(2 * freelist_.size() + 1);
      T* chunk = new T[chunk_size_];")

set(src ${CMAKE_BINARY_DIR}/src)
set(CMAKE_BUILD_TYPE Release)
set(CMAKE_C_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)
set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
set(CMAKE_POLICY_VERSION_MINIMUM 3.5)
add_compile_options(-w -fvisibility=hidden -ffunction-sections -fdata-sections)

# Generated code must come from the same protobuf version as the library.
find_program(SYSTEM_PROTOC protoc)
execute_process(COMMAND ${SYSTEM_PROTOC} --version OUTPUT_VARIABLE version ERROR_QUIET)
string(COMPARE NOTEQUAL "${version}" "libprotoc 3.21.12\n" protobuf_BUILD_PROTOC_BINARIES)
set(protobuf_BUILD_TESTS OFF)
set(protobuf_INSTALL OFF)
set(protobuf_WITH_ZLIB OFF)
add_subdirectory(${src}/protobuf protobuf EXCLUDE_FROM_ALL)
target_compile_options(libprotobuf-lite PRIVATE -O1)  # never on a hot path, and much quicker to build
if(protobuf_BUILD_PROTOC_BINARIES)
  set(protoc $<TARGET_FILE:protoc>)
else()
  set(protoc ${SYSTEM_PROTOC})
endif()
add_custom_command(OUTPUT ${CMAKE_BINARY_DIR}/protoc DEPENDS ${protoc}
  COMMAND ${CMAKE_COMMAND} -E create_symlink ${protoc} ${CMAKE_BINARY_DIR}/protoc)

set(spm ${src}/sentencepiece)
set(spm_messages ${spm}/src/sentencepiece.pb.cc ${spm}/src/sentencepiece_model.pb.cc)
add_custom_command(OUTPUT ${spm_messages} DEPENDS ${CMAKE_BINARY_DIR}/protoc
  COMMAND ${CMAKE_BINARY_DIR}/protoc --cpp_out=. sentencepiece.proto sentencepiece_model.proto
  WORKING_DIRECTORY ${spm}/src)
configure_file(${spm}/config.h.in ${spm}/config.h)
set(spm_sources bpe_model char_model error filesystem model_factory model_interface normalizer
                sentencepiece_processor unigram_model util word_model
                ../third_party/absl/flags/flag ../third_party/absl/strings/string_view)
list(TRANSFORM spm_sources REPLACE ".+" "${spm}/src/\\0.cc")
add_library(sentencepiece STATIC ${spm_sources} ${spm_messages})
target_include_directories(sentencepiece PRIVATE ${spm} ${spm}/src ${spm}/third_party)
target_compile_definitions(sentencepiece PRIVATE _USE_INTERNAL_STRING_VIEW)
target_compile_options(sentencepiece PRIVATE "SHELL:-include cstdint")
target_link_libraries(sentencepiece PRIVATE libprotobuf-lite)

add_library(hwy STATIC ${src}/highway/hwy/targets.cc ${src}/highway/hwy/per_target.cc)
target_include_directories(hwy PRIVATE ${src}/highway)
target_compile_definitions(hwy PRIVATE
  HWY_STATIC_DEFINE HWY_WANT_AVX3_DL "HWY_DISABLED_TARGETS=(HWY_SSSE3)")

add_library(utf8proc STATIC ${src}/utf8proc/utf8proc.c)
target_compile_definitions(utf8proc PRIVATE UTF8PROC_STATIC)

# Only the half that reads.
set(zip_sources adler32 crc32 inffast inflate inftrees zutil
                contrib/minizip/ioapi contrib/minizip/unzip)
list(TRANSFORM zip_sources REPLACE ".+" "${src}/zlib/\\0.c")
add_library(minizip STATIC ${zip_sources})
target_include_directories(minizip PRIVATE ${src}/zlib)

set(PCRE2_SUPPORT_JIT ON CACHE BOOL "")
set(PCRE2_BUILD_TESTS OFF CACHE BOOL "")
set(PCRE2_BUILD_PCRE2GREP OFF CACHE BOOL "")
set(PCRE2_STATIC_PIC ON CACHE BOOL "")
add_subdirectory(${src}/pcre2 pcre2 EXCLUDE_FROM_ALL)

option(MX_WITH_GLOO "" ON)
if(MX_WITH_GLOO)
  include(Gloo.cmake)
endif()

add_custom_target(everything ALL)
add_dependencies(everything libprotobuf-lite pcre2-8-static)
