#include "backends/cuda/stream.h"

#include <thread>

#include "base/arithmetic.h"
#include "base/error.h"

namespace mx::cuda {
namespace {

constexpr size_t kChunkBytes = 256 << 10;
// Fewer launches are not worth a graph.
constexpr size_t kMinGraphCalls = 16;
// About one for each size of a decoding batch.
constexpr size_t kMaxGraphs = 24;

}  // namespace

Stream::Place Stream::Staging::Take(int device, size_t bytes) {
  bytes = RoundUp(static_cast<int64_t>(bytes), 16);
  auto chunk =
      std::ranges::find_if(chunks_, [&](const Chunk& c) { return c.size - c.used >= bytes; });
  if (chunk == chunks_.end()) {
    const auto size = static_cast<int64_t>(std::max(2 * bytes, kChunkBytes));
    chunk = chunks_.insert(chunk, {AllocatePinned(device, size), AllocateOnDevice(device, size),
                                   static_cast<size_t>(size)});
  }
  chunk->used += bytes;
  return {chunk->host.get() + chunk->used - bytes, chunk->device.get() + chunk->used - bytes};
}

void Stream::Staging::Copy(int device, cudaMemcpyKind direction, cudaStream_t stream) {
  for (Chunk& chunk : chunks_) {
    if (chunk.copied == chunk.used) continue;
    std::byte* from = chunk.host.get() + chunk.copied;
    std::byte* to = chunk.device.get() + chunk.copied;
    if (direction == cudaMemcpyDeviceToHost) std::swap(from, to);
    Check(cudaMemcpyAsync(to, from, chunk.used - chunk.copied, direction, stream), device, "copy");
    chunk.copied = chunk.used;
  }
}

void Stream::Staging::Clear() {
  for (Chunk& chunk : chunks_) chunk.used = chunk.copied = 0;
}

Stream::Stream(int device, Clock::duration timeout, Links& links)
    : device_(device), timeout_(timeout), links_(links), stream_(NewStream(device)) {
  int count = 0;
  Check(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, device), device,
        "describe itself");
  multiprocessors_ = count;
}

std::byte* Stream::ReserveBytes(Scratch& scratch, int64_t bytes) {
  if (bytes > scratch.bytes) {
    bytes += bytes / 4;
    retired_.push_back(AllocateOnDevice(device_, bytes));
    scratch.memory.swap(retired_.back());
    scratch.bytes = bytes;
  }
  return scratch.memory.get();
}

void Stream::LaunchAll(std::span<Call> calls) {
  for (Call& call : calls) {
    void* arguments = call.arguments.data();
    const dim3 grid(call.grid.x, call.grid.y, call.grid.z);
    Check(cudaLaunchKernel(call.kernel, grid, dim3(call.threads), &arguments, 0, stream_.get()),
          device_, "launch a kernel");
  }
}

cudaStream_t Stream::Flush() {
  const OnDevice current(device_);
  flushed_ = true;
  uploads_.Copy(device_, cudaMemcpyHostToDevice, stream_.get());
  LaunchAll(held_);
  held_.clear();
  return stream_.get();
}

void Stream::Capture(Graph& graph) {
  // This mode leaves other threads free to load experts meanwhile.
  Check(cudaStreamBeginCapture(stream_.get(), cudaStreamCaptureModeThreadLocal), device_,
        "start a graph");
  std::exception_ptr failure;
  try {
    LaunchAll(graph.calls);
  } catch (...) {
    failure = std::current_exception();
  }
  cudaGraph_t captured = nullptr;
  const cudaError_t status = cudaStreamEndCapture(stream_.get(), &captured);
  const Owned<cudaGraph_t, cudaGraphDestroy> owner(captured, {device_});
  if (failure) std::rethrow_exception(failure);
  Check(status, device_, "capture a graph");
  cudaGraphExec_t executable = nullptr;
  Check(cudaGraphInstantiate(&executable, captured, 0), device_, "build a graph");
  graph.executable = {executable, {device_}};
}

bool Stream::TryReplay() {
  if (flushed_ || held_.size() < kMinGraphCalls) return false;
  const auto seen = std::ranges::find_if(graphs_, [&](const Graph& graph) {
    return graph.calls.size() == held_.size() &&
           std::memcmp(graph.calls.data(), held_.data(), held_.size() * sizeof(Call)) == 0;
  });
  if (seen == graphs_.end()) {
    if (graphs_.size() == kMaxGraphs) graphs_.pop_back();
    graphs_.push_front({held_, nullptr});
    return false;
  }
  std::rotate(graphs_.begin(), seen, seen + 1);
  if (!graphs_.front().executable) Capture(graphs_.front());
  flushed_ = true;
  uploads_.Copy(device_, cudaMemcpyHostToDevice, stream_.get());
  Check(cudaGraphLaunch(graphs_.front().executable.get(), stream_.get()), device_,
        "launch a graph");
  return true;
}

// cudaStreamSynchronize would have no deadline.
cudaError_t Stream::Poll(Clock::duration limit) {
  constexpr std::chrono::milliseconds kSpinTime{20};
  const Clock::time_point start = Clock::now();
  cudaError_t status = cudaSuccess;
  while ((status = cudaStreamQuery(stream_.get())) == cudaErrorNotReady) {
    const Clock::duration waited = Clock::now() - start;
    if (waited < kSpinTime) {
      std::this_thread::yield();
      continue;
    }
    links_.ThrowIfFailed();
    if (waited > limit) break;
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  return status;
}

void Stream::Wait() {
  const OnDevice current(device_);
  const cudaError_t status = Poll(timeout_);
  if (status == cudaErrorNotReady) {
    // If it was only waiting for a transfer, the rest of its work now ends soon.
    links_.Abort();
    if (Poll(timeout_ / 10) == cudaErrorNotReady) MarkStuck(device_, stream_.get());
    Fail(Code::kDevice, "{} did not finish within {} ms", NameOf(device_), Milliseconds(timeout_));
  }
  Check(status, device_, "run its work");
  links_.ThrowIfFailed();
}

void Stream::Finish(FunctionRef<void(cudaStream_t)> last) {
  try {
    const OnDevice current(device_);
    if (!TryReplay()) Flush();
    downloads_.Copy(device_, cudaMemcpyDeviceToHost, stream_.get());
    last(stream_.get());
    Wait();
  } catch (...) {
    Abandon();
    throw;
  }
  for (const auto& [from, to] : deliveries_) std::copy_n(from, to.size(), to.data());
  Reset();
}

void Stream::Abandon() noexcept {
  try {
    if (flushed_) Wait();
  } catch (...) {
    // The failure that led here is the one to report. Work that has not ended keeps its staging.
    if (IsStuck(device_)) {
      uploads_ = {};
      downloads_ = {};
    }
  }
  Reset();
}

void Stream::Reset() {
  held_.clear();
  flushed_ = false;
  ++epoch_;
  uploads_.Clear();
  downloads_.Clear();
  deliveries_.clear();
  retired_.clear();
}

}  // namespace mx::cuda
