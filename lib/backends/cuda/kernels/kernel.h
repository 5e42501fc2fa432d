// How the rest of the plugin refers to a kernel.
//
// nvcc may use an older host compiler than the project's. So this folder is C++20, holds only
// kernels and their arguments, and needs no symbol of the C++ runtime.
#pragma once

namespace mx::cuda {

constexpr int kWarp = 32;
// For kernels in which each thread has one item.
constexpr int kThreads = 128;

// A kernel takes one struct. Its fields are all 8 bytes wide, so that it has no padding and two
// launches can be compared as bytes.
template <class Fields>
struct Kernel {
  // As cudaLaunchKernel takes it.
  const void* address;
};

}  // namespace mx::cuda
