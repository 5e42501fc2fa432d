# Stops at a compiler that is too old. Cross compilers trail native ones, so GCC 15 serves there.
set(least_GNU 16)
if(CMAKE_CROSSCOMPILING)
  set(least_GNU 15)
endif()
set(least_Clang 22)

foreach(language IN ITEMS C CXX)
  set(id ${CMAKE_${language}_COMPILER_ID})
  set(version ${CMAKE_${language}_COMPILER_VERSION})
  if(DEFINED least_${id} AND version VERSION_LESS least_${id})
    message(FATAL_ERROR
      "${CMAKE_${language}_COMPILER} is version ${version}, and mx needs GCC ${least_GNU} or Clang "
      "${least_Clang}. Name a newer one in CC and CXX. Or, in a checkout, run `./dev toolchain` and "
      "put build/tools/bin first on the PATH. Then delete ${CMAKE_BINARY_DIR}/CMakeCache.txt.")
  endif()
endforeach()
