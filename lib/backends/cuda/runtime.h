// The CUDA runtime with exceptions and ownership.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <string>
#include <type_traits>

#include <cuda.h>
#include <cuda_runtime_api.h>

#include "base/pinned.h"

namespace mx::cuda {

std::string NameOf(int device);

// Fails with "cuda:0 failed to <action>: <reason>".
void Check(cudaError_t status, int device, const char* action);

// A GPU is stuck from the time that a stream misses its deadline until that stream ends. Meanwhile
// it takes no work, and what is dropped stays allocated, since freeing would wait for the stream.
void MarkStuck(int device, cudaStream_t stream);
bool IsStuck(int device) noexcept;

// Makes a GPU the calling thread's for a while. The thread may be the host's, and gets back its own
// context, or none: choosing device 0 for it would take memory on a GPU that nobody named.
class OnDevice : Pinned {
 public:
  // Fails if the GPU is stuck.
  explicit OnDevice(int device);
  // For cleaning up.
  OnDevice(int device, std::nothrow_t) noexcept;
  ~OnDevice();

 private:
  CUcontext previous_ = nullptr;
  cudaError_t status_ = cudaErrorInsufficientDriver;
};

template <auto kDestroy>
struct Destroyer {
  template <class Pointer>
  void operator()(Pointer pointer) const {
    const OnDevice current(device, std::nothrow);
    // A GPU that fails here has been reported already.
    if (!IsStuck(device)) static_cast<void>(kDestroy(pointer));
  }

  int device = 0;
};

template <class Pointer, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Pointer>, Destroyer<kDestroy>>;

using DeviceMemory = Owned<std::byte*, cudaFree>;
using PinnedMemory = Owned<std::byte*, cudaFreeHost>;
using OwnedStream = Owned<cudaStream_t, cudaStreamDestroy>;
using OwnedEvent = Owned<cudaEvent_t, cudaEventDestroy>;

DeviceMemory AllocateOnDevice(int device, int64_t bytes);
PinnedMemory AllocatePinned(int device, int64_t bytes);
// It does not wait for the default stream, which the host may be using.
OwnedStream NewStream(int device);
OwnedEvent NewEvent(int device);

// NVIDIA's libraries are opened when first needed, so that the plugin loads without them.
void* FindNvidiaFunction(const std::string& library, const char* name);

#define MX_FIND(library, name) \
  reinterpret_cast<decltype(&::name)>(FindNvidiaFunction(library, #name))

}  // namespace mx::cuda
