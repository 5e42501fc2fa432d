# conda-forge's cross compiler for 64-bit Arm Linux, as `./dev test-aarch64` installs it, with tests
# run under qemu-user.
cmake_path(SET tools NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../../build/tools/cross-aarch64)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
find_program(CMAKE_C_COMPILER NAMES aarch64-conda-linux-gnu-gcc aarch64-linux-gnu-gcc
             HINTS ${tools}/bin REQUIRED)
find_program(CMAKE_CXX_COMPILER NAMES aarch64-conda-linux-gnu-g++ aarch64-linux-gnu-g++
             HINTS ${tools}/bin REQUIRED)
set(CMAKE_CXX_FLAGS_INIT -Wno-psabi)
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-libgcc-file-name OUTPUT_VARIABLE libgcc)
cmake_path(GET libgcc PARENT_PATH runtime)
set(CMAKE_CROSSCOMPILING_EMULATOR
    qemu-aarch64 -L ${tools}/aarch64-conda-linux-gnu/sysroot -E LD_LIBRARY_PATH=${runtime})
set(MX_WITH_CUDA OFF CACHE BOOL "")
set(MX_WITH_GLOO OFF CACHE BOOL "")
