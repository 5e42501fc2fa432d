// The CUDA runtime with exceptions and ownership.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>

#include <cuda_runtime_api.h>

#include "base/pinned.h"

namespace mx::cuda {

std::string NameOf(int device);

// Fails with "cuda:0 failed to <action>: <reason>".
void Check(cudaError_t status, int device, const char* action);

// Makes a GPU the calling thread's for a while. The thread may be the host's, with its own choice.
class OnDevice : Pinned {
 public:
  explicit OnDevice(int device);
  ~OnDevice();

 private:
  int previous_ = 0;
  int device_;
};

template <auto kDestroy>
struct Destroyer {
  template <class Pointer>
  void operator()(Pointer pointer) const {
    static_cast<void>(kDestroy(pointer));  // a GPU that fails here has been reported already
  }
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

// cuBLAS and NCCL are opened when first needed, so that the plugin loads without them.
void* FindNvidiaFunction(const char* library, const char* name);

}  // namespace mx::cuda
