# The CUDA plugin's own sources, built for the host over the stand-ins in simulator/.
set(CMAKE_UNITY_BUILD OFF)

add_library(simulator STATIC simulator/fibers.cc simulator/libraries.cc simulator/memory.cc
                             simulator/runtime.cc simulator/streams.cc)
target_include_directories(simulator PUBLIC ..)
target_link_libraries(simulator PUBLIC mx_backends mx_cuda_headers)

set(kernels ${MX_CUDA_SOURCES})
list(FILTER kernels INCLUDE REGEX "\\.cu$")
# A GPU traps a misaligned load, so this does too.
set(as_host -xc++ -include ${CMAKE_CURRENT_SOURCE_DIR}/simulator/builtins.h -O2 -Wno-unknown-pragmas
            -fno-strict-aliasing -fsanitize=alignment -fsanitize-undefined-trap-on-error)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "${as_host}")

set(folder ${PROJECT_BINARY_DIR}/simulated)
mx_add_plugin(mx_cuda_simulated ${folder} ${MX_CUDA_SOURCES} simulator/entry.cc)
target_link_libraries(mx_cuda_simulated PRIVATE simulator)
# The linter already reads these sources as the real plugin.
set_target_properties(mx_cuda_simulated PROPERTIES OUTPUT_NAME mx_cuda EXPORT_COMPILE_COMMANDS OFF)
file(MAKE_DIRECTORY ${folder})
file(CREATE_LINK ../lib/mx/libmx_gloo.so ${folder}/libmx_gloo.so SYMBOLIC)

add_executable(cuda_tests ../support/harness.cc ../support/ranks.cc cuda_test.cc)
target_link_libraries(cuda_tests PRIVATE test_support mx::cpp ${CMAKE_DL_LIBS})
set_target_properties(cuda_tests PROPERTIES UNITY_BUILD ON)
add_dependencies(cuda_tests mx_cuda_simulated)
add_test(NAME cuda COMMAND cuda_tests --gtest_brief=1)

add_executable(simulator_tests simulator_test.cc)
target_link_libraries(simulator_tests PRIVATE test_support simulator)
add_test(NAME simulator COMMAND simulator_tests --gtest_brief=1)

add_executable(cuda_block_tests blocks_test.cc)
target_link_libraries(cuda_block_tests PRIVATE test_support mx_backends)
add_dependencies(cuda_block_tests mx_cuda_simulated)
add_test(NAME cuda-blocks COMMAND cuda_block_tests --gtest_brief=1)
set_tests_properties(cuda cuda-blocks PROPERTIES ENVIRONMENT MX_PLUGIN_DIR=${folder})

add_test(NAME cuda-kernel-symbols
  COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} "-DOBJECTS=$<TARGET_OBJECTS:mx_cuda_kernels>"
          -P ${CMAKE_CURRENT_SOURCE_DIR}/KernelSymbols.cmake)
