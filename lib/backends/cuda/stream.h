#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <span>
#include <vector>

#include "backends/cuda/kernels/kernel.h"
#include "backends/cuda/runtime.h"
#include "base/function_ref.h"
#include "base/thread.h"

namespace mx::cuda {

constexpr size_t kMaxArgumentBytes = 384;

struct Grid {
  int64_t x = 1;
  int64_t y = 1;
  int64_t z = 1;
};

// Device memory that grows as needed; see Stream::Reserve.
struct Scratch {
  DeviceMemory memory;
  int64_t bytes = 0;
};

// Work that a stream may be waiting on, and that can fail without the stream ever finishing.
class Links {
 public:
  virtual void ThrowIfFailed() = 0;
  virtual void Abort() noexcept = 0;

 protected:
  ~Links() = default;
};

// The work of one GPU, in order. One thread uses it at a time.
//
// Launches are held back until something needs them. When Finish finds the very list that it has
// run before, it replays that as a CUDA graph. So whatever differs from one step to the next, such
// as tokens, positions and the expert table, must reach kernels through Upload.
class Stream : Pinned {
 public:
  Stream(int device, Clock::duration timeout, Links& links);
  ~Stream() { Abandon(); }

  int device() const { return device_; }
  int64_t multiprocessors() const { return multiprocessors_; }

  template <class Fields>
  void Launch(Kernel<Fields> kernel, Grid grid, int64_t threads, const Fields& fields) {
    static_assert(sizeof fields <= kMaxArgumentBytes && std::is_trivially_copyable_v<Fields>);
    if (grid.x * grid.y * grid.z == 0) return;
    Call& call = held_.emplace_back(Call{kernel.address, grid, threads, {}});
    std::memcpy(call.arguments.data(), &fields, sizeof fields);
  }

  // A copy on the device, which lasts until Finish. `room` counts items, and may be more than
  // there are, to keep later copies in the same place from step to step.
  template <class T>
  const T* Upload(std::span<const T> items, size_t room = 0) {
    const Place place = uploads_.Take(device_, std::max(room, items.size()) * sizeof(T));
    std::ranges::copy(std::as_bytes(items), place.host);
    return reinterpret_cast<const T*>(place.device);
  }

  // Somewhere on the device, whose contents Finish copies to `items`.
  template <class T>
  T* Download(std::span<T> items) {
    const Place place = downloads_.Take(device_, items.size_bytes());
    deliveries_.push_back({place.host, std::as_writable_bytes(items)});
    return reinterpret_cast<T*>(place.device);
  }

  // The contents are lost when it grows.
  template <class T>
  T* Reserve(Scratch& scratch, int64_t count) {
    return reinterpret_cast<T*>(ReserveBytes(scratch, count * static_cast<int64_t>(sizeof(T))));
  }

  // Starts all that is held back. What is put on the stream that it returns comes after.
  cudaStream_t Flush();
  bool idle() const { return held_.empty() && !flushed_; }
  // Waits for everything, up to the timeout. `last` is put on the stream after the launches.
  void Finish(FunctionRef<void(cudaStream_t)> last = [](cudaStream_t) {});
  void Abandon() noexcept;
  // Counts the calls of those two.
  int64_t epoch() const { return epoch_; }

 private:
  struct Call {
    const void* kernel;
    Grid grid;
    int64_t threads;
    alignas(8) std::array<std::byte, kMaxArgumentBytes> arguments;
  };

  struct Graph {
    std::vector<Call> calls;
    // Null until they have come up twice.
    Owned<cudaGraphExec_t, cudaGraphExecDestroy> executable;
  };

  struct Place {
    std::byte* host;
    std::byte* device;
  };

  // Pinned memory with its mirror on the device, handed out in the same order after each Clear.
  class Staging {
   public:
    Place Take(int device, size_t bytes);
    // What has been taken since the last time.
    void Copy(int device, cudaMemcpyKind direction, cudaStream_t stream);
    void Clear();

   private:
    struct Chunk {
      PinnedMemory host;
      DeviceMemory device;
      size_t size = 0;
      size_t used = 0;
      size_t copied = 0;
    };
    std::vector<Chunk> chunks_;
  };

  struct Delivery {
    const std::byte* from;
    std::span<std::byte> to;
  };

  std::byte* ReserveBytes(Scratch& scratch, int64_t bytes);
  void LaunchAll(std::span<Call> calls);
  bool TryReplay();
  void Capture(Graph& graph);
  cudaError_t Poll(Clock::duration limit);
  void Wait();
  void Reset();

  int device_;
  Clock::duration timeout_;
  Links& links_;
  int64_t multiprocessors_ = 0;
  OwnedStream stream_;
  std::vector<Call> held_;
  bool flushed_ = false;
  int64_t epoch_ = 0;
  std::deque<Graph> graphs_;  // the latest used first
  Staging uploads_;
  Staging downloads_;
  std::vector<Delivery> deliveries_;
  // Outgrown scratch, which launches may still refer to.
  std::vector<DeviceMemory> retired_;
};

}  // namespace mx::cuda
