# The simulator in tests/ builds the same sources, with its own way to find NVIDIA's libraries.
set(sources blas.cc cuda_backend.cc cuda_experts.cc nccl_links.cc peer_traffic.cc plugin.cc runtime.cc
            stream.cc weights.cc attention.cu few_rows.cu many_rows.cu row_kernels.cu)
list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set(MX_CUDA_SOURCES ${sources} CACHE INTERNAL "")

# Later GPUs compile the last one's PTX when they load it.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90 CACHE STRING "")
endif()
if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
if(NOT CMAKE_CUDA_HOST_COMPILER)
  set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})
endif()
enable_language(CUDA)
# CMake learnt this only in 3.25.2.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)

mx_add_plugin(mx_cuda ${PROJECT_BINARY_DIR}/lib/mx ${sources} libraries.cc)
target_include_directories(mx_cuda SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS} ${MX_NCCL_INCLUDE_DIR})
# A spill is an error.
set(flags --expt-relaxed-constexpr -Xptxas=--warn-on-spills,--warning-as-error
          -Xcompiler=-fvisibility=hidden)
target_compile_options(mx_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${flags}>")
set_target_properties(mx_cuda PROPERTIES CUDA_STANDARD 20 CUDA_RUNTIME_LIBRARY Static)
add_dependencies(mx mx_cuda)
install(TARGETS mx_cuda LIBRARY DESTINATION lib/mx)
