# conda-forge's GCC with the C library of RHEL 8, as `./dev package` installs them.
cmake_path(SET tools NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../../build/tools/glibc-2.28)
set(CMAKE_C_COMPILER ${tools}/bin/x86_64-conda-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER ${tools}/bin/x86_64-conda-linux-gnu-g++)
set(MX_STATIC_RUNTIME ON CACHE BOOL "")

# conda's own specs would put the compiler's folder on every run path.
foreach(kind IN ITEMS EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-specs=builtin.specs -s")
endforeach()
