#include "backends/cuda/runtime.h"

#include <atomic>
#include <format>
#include <mutex>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/memory.h"

namespace mx::cuda {
namespace {

struct DriverFunctions {
  decltype(&cuCtxGetCurrent) get_context = MX_FIND("libcuda.so.1", cuCtxGetCurrent);
  decltype(&cuCtxSetCurrent) set_context = MX_FIND("libcuda.so.1", cuCtxSetCurrent);
};

const DriverFunctions& Driver() {
  static const DriverFunctions functions;
  return functions;
}

std::atomic<bool> any_stuck = false;
std::mutex stuck_mutex;
std::vector<std::pair<int, cudaStream_t>> stuck_streams;

}  // namespace

std::string NameOf(int device) { return std::format("cuda:{}", device); }

void Check(cudaError_t status, int device, const char* action) {
  if (status == cudaSuccess) return;
  if (status == cudaErrorNoKernelImageForDevice) {
    Fail(Code::kUnsupported,
         "this build of mx has no kernels for {}; build it with MX_CUDA_ALL_ARCHITECTURES=ON, or "
         "on this machine",
         NameOf(device));
  }
  if (status == cudaErrorUnsupportedPtxVersion) {
    Fail(Code::kUnsupported,
         "this build of mx has only PTX for {}, which the driver is too old to compile; update the "
         "driver, or build mx on this machine",
         NameOf(device));
  }
  Fail(status == cudaErrorMemoryAllocation ? Code::kOutOfMemory : Code::kDevice,
       "{} failed to {}: {}", NameOf(device), action, cudaGetErrorString(status));
}

void MarkStuck(int device, cudaStream_t stream) {
  const std::lock_guard lock(stuck_mutex);
  stuck_streams.emplace_back(device, stream);
  any_stuck = true;
}

bool IsStuck(int device) noexcept {
  if (!any_stuck) return false;
  const OnDevice current(device, std::nothrow);
  const std::lock_guard lock(stuck_mutex);
  bool stuck = false;
  std::erase_if(stuck_streams, [&](const auto& entry) {
    if (entry.first != device) return false;
    const bool running = cudaStreamQuery(entry.second) == cudaErrorNotReady;
    stuck = stuck || running;
    return !running;
  });
  any_stuck = !stuck_streams.empty();
  return stuck;
}

OnDevice::OnDevice(int device) : OnDevice(device, std::nothrow) {
  Check(status_, device, "start");
  if (IsStuck(device)) {
    Fail(Code::kDevice, "{} is still running work that missed its deadline", NameOf(device));
  }
}

OnDevice::OnDevice(int device, std::nothrow_t /*unused*/) noexcept {
  try {
    Driver().get_context(&previous_);
  } catch (...) {
    return;
  }
  status_ = cudaSetDevice(device);
}

OnDevice::~OnDevice() {
  if (status_ == cudaSuccess) Driver().set_context(previous_);
}

DeviceMemory AllocateOnDevice(int device, int64_t bytes) {
  const OnDevice current(device);
  void* memory = nullptr;
  if (const cudaError_t status = cudaMalloc(&memory, bytes); status != cudaSuccess) {
    Check(status, device, ("allocate " + FormatBytes(bytes)).c_str());
  }
  return {static_cast<std::byte*>(memory), {device}};
}

PinnedMemory AllocatePinned(int device, int64_t bytes) {
  const OnDevice current(device);
  void* memory = nullptr;
  Check(cudaMallocHost(&memory, bytes), device, "pin host memory");
  return {static_cast<std::byte*>(memory), {device}};
}

OwnedStream NewStream(int device) {
  const OnDevice current(device);
  cudaStream_t stream = nullptr;
  Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), device, "create a stream");
  return {stream, {device}};
}

OwnedEvent NewEvent(int device) {
  const OnDevice current(device);
  cudaEvent_t event = nullptr;
  Check(cudaEventCreate(&event), device, "create an event");
  return {event, {device}};
}

}  // namespace mx::cuda
