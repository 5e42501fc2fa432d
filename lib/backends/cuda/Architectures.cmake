# Enables CUDA, and chooses the GPUs to compile for unless CMAKE_CUDA_ARCHITECTURES names them.
option(MX_CUDA_ALL_ARCHITECTURES "Compile machine code for every supported GPU, for packages" OFF)

set(oldest 80)
set(named "${CMAKE_CUDA_ARCHITECTURES}$ENV{CUDAARCHS}")
if(named STREQUAL "")
  # Otherwise CMake would cache nvcc's default, which the next configure would take for a choice.
  set(CMAKE_CUDA_ARCHITECTURES ${oldest})
endif()
# These flags are for the project's compiler, but CMake's test program is linked by nvcc's.
set(CMAKE_EXE_LINKER_FLAGS "")
enable_language(CUDA)

execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE known)
string(REGEX MATCHALL "[0-9]+" known "${known}")

if(NOT named STREQUAL "")
  return()
elseif(MX_CUDA_ALL_ARCHITECTURES)
  # The PTX of sm_100 serves every later GPU, even those numbered below sm_120.
  set(CMAKE_CUDA_ARCHITECTURES 80-real 86-real 89-real 90a-real 100 120-real)
  foreach(architecture IN LISTS CMAKE_CUDA_ARCHITECTURES)
    string(REGEX MATCH "[0-9]+" number ${architecture})
    if(NOT number IN_LIST known)
      message(FATAL_ERROR "MX_CUDA_ALL_ARCHITECTURES needs sm_${number}, which nvcc "
                          "${CMAKE_CUDA_COMPILER_VERSION} lacks. Use CUDA 12.8 or later.")
    endif()
  endforeach()
else()
  # The oldest usable GPU of this machine. Later ones compile its PTX when they load it.
  set(present ${CMAKE_CUDA_ARCHITECTURES_NATIVE})
  list(TRANSFORM present REPLACE "-real$" "")
  list(SORT present COMPARE NATURAL)
  foreach(number IN LISTS present)
    if(number IN_LIST known AND number GREATER_EQUAL oldest)
      set(CMAKE_CUDA_ARCHITECTURES ${number})
      break()
    endif()
  endforeach()
endif()
