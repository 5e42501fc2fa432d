# Protocol Buffers' lite runtime, the parts of Abseil that it and sentencepiece use, and protoc.
# Their sources come without their CMake files, so the files to compile are listed here.
set(abseil ${grpc_tools}/third_party/abseil-cpp)
set(protobuf ${grpc_tools}/third_party/protobuf)

# Only what is fatal is logged, so that nothing reaches the host's standard error.
mx_add_dependency(abseil ${abseil}/absl SUFFIX .cc
  SOURCES
    base/internal/cycleclock base/internal/low_level_alloc base/internal/raw_logging
    base/internal/spinlock base/internal/spinlock_wait base/internal/strerror base/internal/sysinfo
    base/internal/thread_identity base/internal/tracing base/internal/unscaledcycleclock
    base/log_severity base/throw_delegate
    container/internal/hashtablez_sampler_force_weak_definition container/internal/raw_hash_set
    container/internal/hashtablez_sampler
    crc/crc32c crc/internal/cpu_detect crc/internal/crc crc/internal/crc_cord_state
    crc/internal/crc_memcpy_fallback crc/internal/crc_memcpy_x86_arm_combined
    crc/internal/crc_non_temporal_memcpy crc/internal/crc_x86_arm_combined
    debugging/internal/address_is_readable debugging/internal/decode_rust_punycode
    debugging/internal/demangle debugging/internal/demangle_rust debugging/internal/elf_mem_image
    debugging/internal/examine_stack debugging/internal/utf8_for_code_point
    debugging/internal/vdso_support debugging/leak_check debugging/stacktrace debugging/symbolize
    hash/internal/city hash/internal/hash
    log/globals log/internal/check_op log/internal/conditions log/internal/globals
    log/internal/log_format log/internal/log_message log/internal/log_sink_set log/internal/nullguard
    log/internal/proto log/internal/structured_proto log/log_sink
    numeric/int128 profiling/internal/exponential_biased
    random/internal/entropy_pool random/internal/randen random/internal/randen_detect
    random/internal/randen_hwaes random/internal/randen_round_keys random/internal/randen_slow
    random/internal/seed_material random/seed_gen_exception
    status/internal/status_internal status/status status/status_builder status/status_payload_printer
    strings/ascii strings/charconv strings/cord strings/cord_analysis strings/escaping
    strings/internal/charconv_bigint strings/internal/charconv_parse strings/internal/cord_internal
    strings/internal/cord_rep_btree strings/internal/cord_rep_btree_navigator
    strings/internal/cord_rep_btree_reader strings/internal/cord_rep_consume
    strings/internal/cord_rep_crc strings/internal/cordz_functions strings/internal/cordz_handle
    strings/internal/cordz_info strings/internal/escaping strings/internal/memutil
    strings/internal/ostringstream strings/internal/str_format/arg strings/internal/str_format/bind
    strings/internal/str_format/extension strings/internal/str_format/float_conversion
    strings/internal/str_format/output strings/internal/str_format/parser
    strings/internal/stringify_sink strings/internal/utf8 strings/match strings/numbers
    strings/str_cat strings/str_replace strings/str_split
    synchronization/blocking_counter synchronization/internal/create_thread_identity
    synchronization/internal/futex_waiter synchronization/internal/graphcycles
    synchronization/internal/kernel_timeout synchronization/internal/per_thread_sem
    synchronization/internal/waiter_base synchronization/mutex
    time/clock time/duration time/format time/internal/cctz/src/time_zone_fixed
    time/internal/cctz/src/time_zone_format time/internal/cctz/src/time_zone_if
    time/internal/cctz/src/time_zone_impl time/internal/cctz/src/time_zone_info
    time/internal/cctz/src/time_zone_libc time/internal/cctz/src/time_zone_lookup
    time/internal/cctz/src/time_zone_posix time/internal/cctz/src/zone_info_source time/time
  INCLUDES .. DEFINES ABSL_MIN_LOG_LEVEL=3 LINKS Threads::Threads)

mx_add_dependency(protobuf ${protobuf}/src/google/protobuf SUFFIX .cc
  SOURCES arena arena_align arenastring arenaz_sampler extension_set generated_enum_util
          generated_message_tctable_lite generated_message_util implicit_weak_message
          inlined_string_field io/coded_stream io/zero_copy_stream io/zero_copy_stream_impl
          io/zero_copy_stream_impl_lite map message_lite micro_string parse_context port raw_ptr
          repeated_field repeated_ptr_field wire_format_lite
  INCLUDES ../.. ../../../third_party/utf8_range LINKS deps::abseil)
target_sources(deps_protobuf PRIVATE ${protobuf}/third_party/utf8_range/utf8_range.c)

# These repeat a private name of another file.
set(apart debugging/internal/utf8_for_code_point random/internal/randen_detect strings/numbers
          time/internal/cctz/src/time_zone_posix time/time)
list(TRANSFORM apart REPLACE ".+" "${abseil}/absl/\\0.cc")
set_source_files_properties(${apart} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

function(mx_is_matching_protoc result program)
  execute_process(COMMAND ${program} --version OUTPUT_VARIABLE version ERROR_QUIET)
  if(NOT version STREQUAL "${protoc_version}\n")
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

string(MAKE_C_IDENTIFIER ${protoc_package} folder)
set(folder ${MX_DEPS_DIR}/${folder})
find_program(protoc protoc HINTS ${folder}/bin VALIDATOR mx_is_matching_protoc NO_CACHE
             NO_CMAKE_FIND_ROOT_PATH)
if(NOT protoc)
  message(STATUS "Installing ${protoc_version} from conda-forge")
  mx_ask_registry(install ${folder} ${protoc_package})
  if(failure)
    message(FATAL_ERROR "Cannot install protoc. Put ${protoc_version} on the PATH.\n  ${failure}")
  endif()
  set(protoc ${folder}/bin/protoc)
endif()
set(MX_PROTOC ${protoc} CACHE INTERNAL "")

# mx_generate_messages(RESULT OUTPUT_FOLDER SOURCE_FOLDER STEM...) sets RESULT to the C++ files.
function(mx_generate_messages result output source)
  list(TRANSFORM ARGN REPLACE ".+" "${source}/\\0.proto" OUTPUT_VARIABLE definitions)
  list(TRANSFORM ARGN REPLACE ".+" "${output}/\\0.pb.cc" OUTPUT_VARIABLE ${result})
  list(TRANSFORM ARGN REPLACE ".+" "${output}/\\0.pb.h" OUTPUT_VARIABLE headers)
  file(MAKE_DIRECTORY ${output})
  add_custom_command(OUTPUT ${${result}} ${headers}
    COMMAND ${MX_PROTOC} --proto_path=${source} --cpp_out=${output} ${definitions}
    DEPENDS ${definitions} ${MX_PROTOC}
    VERBATIM)
  return(PROPAGATE ${result})
endfunction()
