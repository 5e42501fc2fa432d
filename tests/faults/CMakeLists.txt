# It holds the library's own objects, so that the linker can redirect their calls.
add_executable(fault_tests faults_test.cc formats_test.cc injection.cc sweep.cc
                           ../support/test_plugin.cc)
# The library's names and those of its C++ wrapper would clash.
set_source_files_properties(formats_test.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_DEFINITIONS MX_FUZZ_CORPUS="${PROJECT_SOURCE_DIR}/tests/fuzz/corpus")
target_include_directories(fault_tests PRIVATE ${PROJECT_SOURCE_DIR}/bindings/cpp/include)
target_link_libraries(fault_tests PRIVATE test_support mx_api example_backend)
foreach(function IN ITEMS malloc calloc realloc free realpath mmap munmap open fstat pread write fsync
                          rename)
  target_link_options(fault_tests PRIVATE LINKER:--wrap=${function})
endforeach()
# The packages link the C++ runtime in, and so its own calls are swept too.
if(NOT MX_SANITIZE)
  target_link_options(fault_tests PRIVATE -static-libstdc++)
endif()
add_test(NAME faults COMMAND fault_tests --gtest_brief=1)
