#include "backends/cuda/runtime.h"

#include "base/error.h"
#include "base/memory.h"

namespace mx::cuda {

std::string NameOf(int device) { return Concat("cuda:", device); }

void Check(cudaError_t status, int device, const char* action) {
  if (status == cudaSuccess) return;
  Fail(status == cudaErrorMemoryAllocation ? Code::kOutOfMemory : Code::kDevice, NameOf(device),
       " failed to ", action, ": ", cudaGetErrorString(status));
}

OnDevice::OnDevice(int device) : device_(device) {
  Check(cudaGetDevice(&previous_), device, "start");
  if (previous_ != device) Check(cudaSetDevice(device), device, "start");
}

OnDevice::~OnDevice() {
  if (previous_ != device_) static_cast<void>(cudaSetDevice(previous_));
}

DeviceMemory AllocateOnDevice(int device, int64_t bytes) {
  const OnDevice current(device);
  void* memory = nullptr;
  if (const cudaError_t status = cudaMalloc(&memory, bytes); status != cudaSuccess) {
    Check(status, device, ("allocate " + FormatBytes(bytes)).c_str());
  }
  return DeviceMemory(static_cast<std::byte*>(memory));
}

PinnedMemory AllocatePinned(int device, int64_t bytes) {
  const OnDevice current(device);
  void* memory = nullptr;
  Check(cudaMallocHost(&memory, bytes), device, "pin host memory");
  return PinnedMemory(static_cast<std::byte*>(memory));
}

OwnedStream NewStream(int device) {
  const OnDevice current(device);
  cudaStream_t stream = nullptr;
  Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), device, "create a stream");
  return OwnedStream(stream);
}

OwnedEvent NewEvent(int device) {
  const OnDevice current(device);
  cudaEvent_t event = nullptr;
  Check(cudaEventCreate(&event), device, "create an event");
  return OwnedEvent(event);
}

}  // namespace mx::cuda
