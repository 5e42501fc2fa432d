// Stand-ins for the CUDA runtime, under NVIDIA's own declarations.
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "backends/cuda/stream.h"
#include "cuda/simulator/machine.h"

using namespace mx::simulator;

struct CUevent_st {
  int device;
  std::shared_ptr<bool> reached;
};
struct CUgraph_st {
  std::vector<Work> work;
};
struct CUgraphExec_st : CUgraph_st {};

namespace {

constexpr int kMultiprocessors = 2;

std::map<const std::byte*, std::vector<std::byte>, std::greater<>> pinned;

bool IsPinned(const void* address) {
  const auto found = pinned.lower_bound(static_cast<const std::byte*>(address));
  return found != pinned.end() && address < found->first + found->second.size();
}

// Whether a word of a kernel's arguments is the address of ordinary memory.
bool IsHostAddress(uintptr_t word) {
  unsigned char resident = 0;
  void* page = std::bit_cast<void*>(word / 4096 * 4096);
  return word > UINT32_MAX && !IsDeviceAddress(page) && mincore(page, 1, &resident) == 0;
}

template <class Object>
cudaError_t Create(Object** out, Object object) {
  if (Call::Fails()) return cudaErrorMemoryAllocation;
  ++TheControls().live_objects;
  *out = new Object(std::move(object));
  return cudaSuccess;
}

template <class Object>
cudaError_t Destroy(Object* object) {
  const Call call;
  CurrentDevice();
  --TheControls().live_objects;
  delete object;
  return cudaSuccess;
}

cudaError_t Submit(cudaStream_t stream, Work work) {
  if (stream->device != CurrentDevice()) {
    Violation("work was put on a stream of a GPU that is not current");
    return cudaErrorInvalidResourceHandle;
  }
  if (Call::Fails()) return cudaErrorLaunchFailure;
  Enqueue(stream, std::move(work));
  return cudaSuccess;
}

cudaError_t Finish(cudaStream_t stream) {
  if (!Drain(stream)) return cudaErrorNotReady;
  ++TheControls().host_waits;
  return Call::Fails() ? cudaErrorIllegalAddress : cudaSuccess;
}

}  // namespace

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "out of memory" : "simulated failure";
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = std::max(0, TheControls().devices.load());
  if (TheControls().devices < 0) return cudaErrorInsufficientDriver;
  return *count == 0 ? cudaErrorNoDevice : cudaSuccess;
}

// A context stands for the number of its GPU, plus 1.
CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = std::bit_cast<CUcontext>(intptr_t{ChosenDevice()} + 1);
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  ChosenDevice() = static_cast<int>(std::bit_cast<intptr_t>(context) - 1);
  return CUDA_SUCCESS;
}

cudaError_t cudaSetDevice(int device) {
  if (device >= TheControls().devices) return cudaErrorInvalidDevice;
  TheControls().started_devices |= 1 << device;
  ChosenDevice() = device;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  properties->uuid.bytes[0] = static_cast<char>(device);
  properties->totalGlobalMem = TheControls().memory_bytes;
  properties->multiProcessorCount = kMultiprocessors;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*device*/) {
  *value = attribute == cudaDevAttrMultiProcessorCount ? kMultiprocessors
                                                       : TheControls().major_version.load();
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  const Call call;
  *total = TheControls().memory_bytes;
  *free = *total - UsedBytes(CurrentDevice());
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  const Call call;
  if (Call::ForbiddenByCapture("cudaMalloc")) return cudaErrorStreamCaptureUnsupported;
  if (Call::Fails() ||
      UsedBytes(CurrentDevice()) + static_cast<int64_t>(bytes) > TheControls().memory_bytes) {
    return cudaErrorMemoryAllocation;
  }
  ++TheControls().live_objects;
  *memory = AllocateDeviceMemory(bytes);
  return cudaSuccess;
}

cudaError_t cudaFree(void* memory) {
  const Call call;
  if (Call::ForbiddenByCapture("cudaFree")) return cudaErrorStreamCaptureUnsupported;
  CurrentDevice();
  --TheControls().live_objects;
  FreeDeviceMemory(memory);
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void** memory, size_t bytes) {
  const Call call;
  if (Call::ForbiddenByCapture("cudaMallocHost")) return cudaErrorStreamCaptureUnsupported;
  if (Call::Fails()) return cudaErrorMemoryAllocation;
  ++TheControls().live_objects;
  std::vector<std::byte> block(bytes, std::byte{0xFF});
  *memory = block.data();
  pinned[static_cast<std::byte*>(*memory)] = std::move(block);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* memory) {
  const Call call;
  if (Call::ForbiddenByCapture("cudaFreeHost")) return cudaErrorStreamCaptureUnsupported;
  if (const int device = CurrentDevice(); TheControls().gpus_stall) DrainDevice(device);
  --TheControls().live_objects;
  pinned.erase(static_cast<std::byte*>(memory));
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  const Call call;
  if (Call::Fails()) return cudaErrorMemoryAllocation;
  ++TheControls().live_objects;
  *stream = AddStream();
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const Call call;
  CurrentDevice();
  --TheControls().live_objects;
  RemoveStream(stream);
  return cudaSuccess;
}

// Work is never over at the first asking.
cudaError_t cudaStreamQuery(cudaStream_t stream) {
  const Call call;
  if (Call::ForbiddenByCapture("cudaStreamQuery")) return cudaErrorStreamCaptureUnsupported;
  CurrentDevice();
  return std::exchange(stream->polled, true) ? Finish(stream) : cudaErrorNotReady;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const Call call;
  if (Call::ForbiddenByCapture("cudaStreamSynchronize")) return cudaErrorStreamCaptureUnsupported;
  const cudaError_t status = Finish(stream);
  if (status == cudaErrorNotReady) Violation("the host waited with no deadline on a transfer");
  return status;
}

// Pinned memory is read and written when the copy runs. Other host memory is read at the call, and
// written by the time that it returns.
cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                              size_t width, size_t height, cudaMemcpyKind kind,
                              cudaStream_t stream) {
  const Call call;
  const bool uploads = kind == cudaMemcpyHostToDevice;
  if (IsDeviceAddress(to) != uploads || IsDeviceAddress(from) == uploads || width > to_pitch ||
      width > from_pitch) {
    Violation("a copy's direction or pitch does not fit its memory");
    return cudaErrorInvalidValue;
  }
  const bool pageable = !IsPinned(uploads ? from : to);
  if (pageable && Call::ForbiddenByCapture("a copy of pageable memory"))
    return cudaErrorStreamCaptureUnsupported;
  if (pageable && uploads && !stream->queue.empty()) {
    Violation("a copy of pageable memory may wait with no deadline for earlier work");
  }
  const auto* source = static_cast<const std::byte*>(from);
  std::vector<std::byte> staged;
  if (pageable && uploads) staged.assign(source, source + (height - 1) * from_pitch + width);
  const cudaError_t status = Submit(stream, [=, staged = std::move(staged)] {
    for (size_t row = 0; row < height; ++row) {
      std::memcpy(static_cast<std::byte*>(to) + row * to_pitch,
                  (staged.empty() ? source : staged.data()) + row * from_pitch, width);
    }
    return true;
  });
  return status == cudaSuccess && pageable && !uploads ? Finish(stream) : status;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return cudaMemcpy2DAsync(to, bytes, from, bytes, bytes, 1, kind, stream);
}

cudaError_t cudaMemsetAsync(void* memory, int value, size_t bytes, cudaStream_t stream) {
  const Call call;
  return Submit(stream, [=] { return std::memset(memory, value, bytes) != nullptr; });
}

cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                             size_t /*shared_bytes*/, cudaStream_t stream) {
  const Call call;
  if (TheControls().kernels_missing) return cudaErrorNoKernelImageForDevice;
  if (TheControls().ptx_too_new) return cudaErrorUnsupportedPtxVersion;
  if (grid.x * grid.y * grid.z == 0 || grid.y > 65535 || grid.z > 65535 || block.x > 1024) {
    return cudaErrorInvalidConfiguration;
  }
  std::array<uintptr_t, mx::cuda::kMaxArgumentBytes / 8> fields{};
  std::memcpy(fields.data(), arguments[0], sizeof fields);
  if (std::ranges::any_of(fields, IsHostAddress)) Violation("a kernel was given host memory");
  ++TheControls().kernel_launches;
  return Submit(stream, [=] {
    const auto function = reinterpret_cast<void (*)(const void*)>(const_cast<void*>(kernel));
    RunGrid(grid, block, [&] { function(fields.data()); });
    return true;
  });
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  const Call call;
  return Create(event, {CurrentDevice(), nullptr});
}

cudaError_t cudaEventDestroy(cudaEvent_t event) { return Destroy(event); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const Call call;
  if (event->device != stream->device) return cudaErrorInvalidResourceHandle;
  event->reached = std::make_shared<bool>(false);
  return Submit(stream, [reached = event->reached] { return *reached = true; });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  const Call call;
  CurrentDevice();
  if (!start->reached || !end->reached) return cudaErrorInvalidResourceHandle;
  *milliseconds = 1;
  return *start->reached && *end->reached ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  const Call call;
  if (mode != cudaStreamCaptureModeThreadLocal) Violation("only thread-local capture is simulated");
  if (Call::ForbiddenByCapture("cudaStreamBeginCapture") || Call::Fails())
    return cudaErrorIllegalState;
  stream->capturer = std::this_thread::get_id();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const Call call;
  if (stream->capturer != std::this_thread::get_id()) return cudaErrorStreamCaptureWrongThread;
  stream->capturer = {};
  CUgraph_st captured = {std::exchange(stream->captured, {})};
  if (std::exchange(stream->capture_spoiled, false)) return cudaErrorStreamCaptureInvalidated;
  return Create(graph, std::move(captured));
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  const Call call;
  return Create(executable, {*graph});
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  const Call call;
  ++TheControls().graph_launches;
  return Submit(stream, [work = executable->work] {
    return std::ranges::all_of(work, [](const Work& node) { return node(); });
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return Destroy(graph); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) { return Destroy(executable); }
