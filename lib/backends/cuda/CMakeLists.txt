set(sources attention.cc blas.cc cuda_backend.cc cuda_experts.cc few_rows.cc many_rows.cc
            nccl_links.cc peer_traffic.cc plugin.cc row_ops.cc runtime.cc stream.cc weights.cc)
set(kernels attention.cu few_rows.cu many_rows.cu row_ops.cu)
list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
list(TRANSFORM kernels PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/kernels/)
# The simulator in tests/ builds the same sources, with its own way to find NVIDIA's libraries.
set(MX_CUDA_SOURCES ${sources} ${kernels} CACHE INTERNAL "")

include(Architectures.cmake)
message(STATUS "The CUDA plugin uses nvcc ${CMAKE_CUDA_COMPILER_VERSION} with "
               "${CMAKE_CUDA_HOST_COMPILER}, for ${CMAKE_CUDA_ARCHITECTURES}")

# Kernels see only these parts of lib/, so including any other header does not compile.
set(view ${PROJECT_BINARY_DIR}/layers/cuda_kernels)
foreach(path IN ITEMS backends/activation.h backends/choice.h backends/cuda/kernels
                      backends/encoding.h backends/rows.h checkpoint/dtype.h)
  cmake_path(GET path PARENT_PATH folder)
  file(MAKE_DIRECTORY ${view}/${folder})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/lib/${path} ${view}/${path} SYMBOLIC)
endforeach()

add_library(mx_cuda_kernels OBJECT ${kernels})
target_include_directories(mx_cuda_kernels PRIVATE ${view})
# The project's own options are replaced, since nvcc's host compiler may not know them.
set_property(TARGET mx_cuda_kernels PROPERTY COMPILE_OPTIONS
  --expt-relaxed-constexpr -Xptxas=--warn-on-spills -Xfatbin=-compress-all
  -Xcompiler=-Wall,-Wextra,-fvisibility=hidden,-ffunction-sections,-fdata-sections
  # With either, nvcc's launch stubs would call the C++ runtime.
  -Xcompiler=-fno-exceptions,-fno-threadsafe-statics)
if(CMAKE_COMPILE_WARNING_AS_ERROR)
  target_compile_options(mx_cuda_kernels PRIVATE -Xptxas=--warning-as-error)
endif()
set_target_properties(mx_cuda_kernels PROPERTIES CUDA_STANDARD 20 INTERPROCEDURAL_OPTIMIZATION OFF)

# CMake would add the folders of nvcc's host compiler, and so link its libstdc++ and C library.
set(CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES "")
set(CMAKE_CUDA_IMPLICIT_LINK_LIBRARIES "")
mx_add_plugin(mx_cuda ${PROJECT_BINARY_DIR}/lib/mx ${sources} libraries.cc)
target_link_libraries(mx_cuda PRIVATE mx_cuda_kernels mx_cuda_runtime)
set_target_properties(mx_cuda PROPERTIES CUDA_RUNTIME_LIBRARY None LINKER_LANGUAGE CXX)
add_dependencies(mx mx_cuda)
install(TARGETS mx_cuda LIBRARY DESTINATION lib/mx)
