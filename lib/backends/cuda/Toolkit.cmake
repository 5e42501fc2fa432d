# Decides whether the CUDA plugin is built, and leaves MX_WITH_CUDA as ON or OFF. If it is ON, the
# CUDA compiler and its host compiler are set, and mx_cuda_headers and mx_cuda_runtime are defined.
#
# FindCUDAToolkit is not used: it caches a toolkit that turns out to be unusable, and it rejects the
# layout of NVIDIA's Python packages.

set(MX_WITH_CUDA AUTO CACHE STRING "Build the CUDA plugin: ON, OFF, or AUTO for where it can be")
set_property(CACHE MX_WITH_CUDA PROPERTY STRINGS AUTO ON OFF)

# Returns from the calling function, with its arguments joined as `reason`.
macro(mx_cuda_give_up)
  string(CONCAT reason ${ARGN})
  return(PROPAGATE reason)
endmacro()

# Sets `nvcc` and `nvcc_version`, or `reason`. A toolkit that the user names is the only one tried.
function(mx_cuda_find_nvcc)
  set(named "${CMAKE_CUDA_COMPILER}")
  if(NOT named AND NOT "$ENV{CUDACXX}" STREQUAL "")
    separate_arguments(named NATIVE_COMMAND "$ENV{CUDACXX}")
  elseif(NOT named AND CUDAToolkit_ROOT)
    set(named ${CUDAToolkit_ROOT}/bin/nvcc)
  elseif(NOT named AND NOT "$ENV{CUDAToolkit_ROOT}" STREQUAL "")
    set(named $ENV{CUDAToolkit_ROOT}/bin/nvcc)
  endif()

  set(nvcc NOTFOUND)
  if(named)
    list(POP_FRONT named program)
    find_program(nvcc ${program} NO_CACHE NO_CMAKE_FIND_ROOT_PATH)
    if(NOT nvcc)
      mx_cuda_give_up("${program} was not found. Set CMAKE_CUDA_COMPILER to an installed nvcc.")
    endif()
    list(APPEND nvcc ${named})
  else()
    file(GLOB versioned /usr/local/cuda-*)
    list(SORT versioned COMPARE NATURAL ORDER DESCENDING)
    find_program(nvcc nvcc PATHS ENV CUDA_PATH /usr/local/cuda ${versioned} PATH_SUFFIXES bin
                 NO_CACHE NO_CMAKE_FIND_ROOT_PATH)
    if(NOT nvcc)
      mx_cuda_give_up("nvcc was not found. Install CUDA 12 or later, or set CUDAToolkit_ROOT.")
    endif()
  endif()

  execute_process(COMMAND ${nvcc} --version OUTPUT_VARIABLE output ERROR_QUIET)
  if(NOT output MATCHES " V([0-9]+\\.[0-9.]+)")
    mx_cuda_give_up("${nvcc} does not report a version. Set CMAKE_CUDA_COMPILER to a working nvcc.")
  elseif(CMAKE_MATCH_1 VERSION_LESS 12)
    mx_cuda_give_up("${nvcc} is version ${CMAKE_MATCH_1}. Install CUDA 12 or later.")
  endif()
  set(nvcc_version ${CMAKE_MATCH_1})
  return(PROPAGATE nvcc nvcc_version)
endfunction()

# Sets `hosts` to the host compilers to try, best first.
function(mx_cuda_list_hosts)
  # The variable in the environment wins, as it does in enable_language.
  if(NOT "$ENV{CUDAHOSTCXX}" STREQUAL "")
    set(hosts "$ENV{CUDAHOSTCXX}")
  elseif(CMAKE_CUDA_HOST_COMPILER)
    set(hosts ${CMAKE_CUDA_HOST_COMPILER})
  else()
    set(hosts ${CMAKE_CXX_COMPILER})
    # GCC 11 is the first with enough of C++20. These cannot serve a cross build.
    foreach(version RANGE 16 11 -1)
      set(older NOTFOUND)
      find_program(older g++-${version} NO_CACHE)
      if(older AND NOT CMAKE_CROSSCOMPILING)
        list(APPEND hosts ${older})
      endif()
    endforeach()
  endif()
  return(PROPAGATE hosts)
endfunction()

# Sets `host` to the first compiler with which nvcc builds a program, or sets `reason`.
function(mx_cuda_find_host)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/cuda_probe)
  file(MAKE_DIRECTORY ${folder})
  separate_arguments(flags NATIVE_COMMAND "$ENV{CUDAFLAGS}")
  if(DEFINED CMAKE_CUDA_FLAGS)
    separate_arguments(flags NATIVE_COMMAND "${CMAKE_CUDA_FLAGS}")
  endif()
  list(GET nvcc 0 program)

  mx_cuda_list_hosts()
  foreach(candidate IN LISTS hosts)
    set(host ${candidate})
    execute_process(COMMAND ${host} --version OUTPUT_VARIABLE host_version ERROR_QUIET)
    string(SHA1 pair "${program} ${nvcc_version} ${host} ${host_version}")
    if(pair STREQUAL MX_CUDA_WORKING_PAIR)
      return(PROPAGATE host)
    endif()
    execute_process(
      COMMAND ${nvcc} ${flags} -forward-unknown-to-host-compiler -ccbin=${host} -std=c++20
              ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/toolkit_probe.cu -o probe
      WORKING_DIRECTORY ${folder} RESULT_VARIABLE status OUTPUT_VARIABLE log ERROR_VARIABLE log)
    message(CONFIGURE_LOG "${nvcc} with ${host} ended with ${status}:\n${log}")
    if(status EQUAL 0)
      set(MX_CUDA_WORKING_PAIR ${pair} CACHE INTERNAL "")
      return(PROPAGATE host)
    endif()
  endforeach()

  # The first error of the last attempt, without the characters that CMake would read as a list.
  string(REGEX MATCH "(error|fatal)[^\n]*" error "${log}")
  if(NOT error)
    string(REGEX MATCH "[^\n]+" error "${log}\nstatus ${status}")
  endif()
  string(REGEX REPLACE "[][;\\\"$@]" "" error "${error}")
  list(JOIN hosts " or " tried)
  mx_cuda_give_up("nvcc ${nvcc_version} cannot compile with ${tried} (${error}). Install a g++ "
                  "that it supports, or name one in CMAKE_CUDA_HOST_COMPILER.")
endfunction()

# Sets `runtime`, `toolkit_headers` and `library_headers`, or `reason`.
function(mx_cuda_find_files)
  # nvcc may be a script or a link, so it is asked where its toolkit is.
  execute_process(COMMAND ${nvcc} -ccbin=${host} --dryrun -x cu -c probe OUTPUT_QUIET
                  ERROR_VARIABLE settings)
  string(REGEX MATCHALL "\"-[IL][^\"]+" folders "${settings}")
  list(TRANSFORM folders REPLACE "^\"-[IL]" "")

  set(runtime NOTFOUND)
  set(toolkit_headers NOTFOUND)
  find_library(runtime cudart_static HINTS ${folders} NO_CMAKE_PATH NO_CMAKE_ENVIRONMENT_PATH
               NO_CACHE)
  find_path(toolkit_headers cuda_runtime_api.h HINTS ${folders} NO_CMAKE_PATH
            NO_CMAKE_ENVIRONMENT_PATH NO_CACHE)
  if(NOT runtime OR NOT toolkit_headers)
    mx_cuda_give_up("the CUDA runtime of ${nvcc} was not found. Install its development files.")
  endif()

  foreach(library IN ITEMS cuBLAS:cublas_v2.h NCCL:nccl.h)
    string(REPLACE ":" ";" library ${library})
    list(POP_FRONT library name header)
    string(TOUPPER MX_${name}_INCLUDE_DIR variable)
    find_path(${variable} ${header} HINTS ${toolkit_headers} NO_CACHE)
    if(NOT EXISTS ${${variable}}/${header})
      mx_cuda_give_up("${header} was not found. Install the development files of ${name}, or set "
                      "${variable}.")
    endif()
    list(APPEND library_headers ${${variable}})
  endforeach()

  # cuBLAS includes the runtime's headers from its own folder, and two versions of those clash.
  if(EXISTS ${MX_CUBLAS_INCLUDE_DIR}/cuda_runtime_api.h)
    file(SHA1 ${MX_CUBLAS_INCLUDE_DIR}/cuda_runtime_api.h theirs)
    file(SHA1 ${toolkit_headers}/cuda_runtime_api.h ours)
    if(NOT theirs STREQUAL ours)
      mx_cuda_give_up("the cuBLAS in ${MX_CUBLAS_INCLUDE_DIR} is part of another toolkit. Install "
                      "cuBLAS for nvcc ${nvcc_version}, or set MX_CUBLAS_INCLUDE_DIR.")
    endif()
  endif()
  return(PROPAGATE runtime toolkit_headers library_headers)
endfunction()

# Sets `reason`, or else the compilers and the two targets. A failure leaves nothing in the cache
# that would stop the next configure from looking again.
function(mx_cuda_find_toolkit)
  if(MX_WITH_CUDA STREQUAL AUTO AND (CMAKE_CROSSCOMPILING OR MX_SANITIZE))
    mx_cuda_give_up("this is a cross or sanitizer build. Set MX_WITH_CUDA=ON to include it.")
  endif()
  foreach(step IN ITEMS nvcc host files)
    cmake_language(CALL mx_cuda_find_${step})
    if(reason)
      return(PROPAGATE reason)
    endif()
  endforeach()

  if(NOT CMAKE_CUDA_COMPILER)
    set(CMAKE_CUDA_COMPILER "${nvcc}" CACHE FILEPATH "CUDA compiler" FORCE)
  endif()
  set(CMAKE_CUDA_HOST_COMPILER ${host} CACHE FILEPATH "The compiler that nvcc uses" FORCE)

  add_library(mx_cuda_headers INTERFACE)
  foreach(folder IN LISTS toolkit_headers library_headers)
    if(folder MATCHES "^/usr/include/?$")
      # Any earlier, it would hide the C library of a sysroot.
      target_compile_options(mx_cuda_headers INTERFACE -idirafter${folder})
    else()
      target_include_directories(mx_cuda_headers SYSTEM INTERFACE ${folder})
    endif()
  endforeach()
  add_library(mx_cuda_runtime INTERFACE)
  target_link_libraries(mx_cuda_runtime INTERFACE mx_cuda_headers ${runtime} dl pthread rt)
endfunction()

block(SCOPE_FOR VARIABLES PROPAGATE MX_WITH_CUDA)
  if(MX_WITH_CUDA)
    set(reason "")
    mx_cuda_find_toolkit()
    if(NOT reason)
      set(MX_WITH_CUDA ON)
    elseif(MX_WITH_CUDA STREQUAL AUTO)
      message(STATUS "The CUDA plugin is left out: ${reason}")
      set(MX_WITH_CUDA OFF)
    else()
      message(FATAL_ERROR "The CUDA plugin cannot be built: ${reason}")
    endif()
  endif()
endblock()

# The tests' folder would otherwise read the cache's AUTO as true.
if(NOT CMAKE_CURRENT_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  set(MX_WITH_CUDA ${MX_WITH_CUDA} PARENT_SCOPE)
endif()
