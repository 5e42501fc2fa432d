if(NOT CMAKE_CROSSCOMPILING)
  find_package(GTest REQUIRED)
  find_package(rapidcheck REQUIRED)
endif()

add_library(test_support STATIC support/checkpoints.cc support/main.cc)
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC GTest::gmock rapidcheck deps::nlohmann_json)
target_compile_options(test_support PUBLIC -O1)  # quicker to build
# RapidCheck uses std::aligned_storage, which C++23 deprecates.
target_compile_options(test_support PUBLIC $<$<CXX_COMPILER_ID:Clang>:-Wno-deprecated-declarations>)
if(MX_SANITIZE)
  target_compile_definitions(test_support PUBLIC MX_SANITIZED)
endif()

# Through libmx.so, as an application sees it.
add_executable(api_tests
  support/harness.cc support/test_plugin.cc
  api/arguments_test.cc api/guest_test.cc api/load_test.cc
  api/file_limits_test.cc api/saved_files_test.cc api/soak_test.cc
  backends/disk_test.cc backends/plugin_test.cc
  moe/capacity_test.cc moe/expert_map_test.cc moe/planner_test.cc moe/statistics_test.cc
  runtime/answer_test.cc runtime/concurrency_test.cc runtime/encoder_test.cc
  runtime/prefix_test.cc runtime/same_bits_test.cc runtime/session_test.cc runtime/snapshot_test.cc)
target_link_libraries(api_tests PRIVATE test_support mx::cpp example_backend)
target_compile_definitions(api_tests PRIVATE MX_STORED_FILES="${CMAKE_CURRENT_SOURCE_DIR}/stored")

set(locales ${CMAKE_CURRENT_BINARY_DIR}/locales)
file(MAKE_DIRECTORY ${locales})
foreach(locale IN ITEMS ps_AF tr_TR)
  add_custom_command(OUTPUT ${locales}/${locale}/LC_NUMERIC
    COMMAND localedef --inputfile ${locale} --charmap UTF-8 ${locales}/${locale})
  target_sources(api_tests PRIVATE ${locales}/${locale}/LC_NUMERIC)
endforeach()
target_compile_definitions(api_tests PRIVATE MX_LOCALES="${locales}")

if(MX_WITH_GLOO)
  target_sources(api_tests PRIVATE support/ranks.cc moe/ranks_test.cc)
endif()
if(MX_WITH_CUDA AND MX_WITH_GLOO)
  add_subdirectory(cuda)
endif()

# On the layers themselves.
add_executable(unit_tests
  backends/kernels_test.cc base/json_test.cc base/memory_test.cc base/system_test.cc
  base/thread_team_test.cc checkpoint/pickle_test.cc model/distance_bias_test.cc
  checkpoint/torch_archive_test.cc runtime/input_limits_test.cc runtime/sampler_test.cc
  text/stream_test.cc text/tokenizer_test.cc)
target_link_libraries(unit_tests PRIVATE test_support mx_runtime)

add_subdirectory(chat)
add_subdirectory(faults)
add_subdirectory(fuzz)
add_subdirectory(schema)

# Its test builds it against the system's protobuf; this only lets the linter find it.
add_library(protobuf_host OBJECT EXCLUDE_FROM_ALL abi/protobuf_host.cc)

add_executable(swap_bench bench/swap_bench.cc)
target_link_libraries(swap_bench PRIVATE mx::cpp example_backend)

add_executable(session_bench bench/session_bench.cc)
target_link_libraries(session_bench PRIVATE mx::cpp Threads::Threads)

add_executable(ceilings bench/ceilings.cc)
target_include_directories(ceilings PRIVATE .)
target_link_libraries(ceilings PRIVATE mx_backends deps::nlohmann_json)
set_target_properties(ceilings PROPERTIES UNITY_BUILD OFF)

add_test(NAME api COMMAND api_tests --gtest_brief=1)
add_test(NAME unit COMMAND unit_tests --gtest_brief=1)

# The kernels again on each instruction set, which is skipped where the processor lacks it.
foreach(isa IN ITEMS avx512-paired avx512-vnni avx512 avx-vnni avx2 sse4 scalar)
  add_test(NAME kernels-${isa} COMMAND unit_tests --gtest_brief=1 --gtest_filter=Kernels*)
  add_test(NAME api-${isa} COMMAND api_tests --gtest_brief=1
           --gtest_filter=SameBits*:Conformance*:*Nan*:*PastF16*)
  set_tests_properties(kernels-${isa} api-${isa} PROPERTIES ENVIRONMENT MX_CPU_ISA=${isa}
                       LABELS isa SKIP_REGULAR_EXPRESSION "but this processor runs")
endforeach()
