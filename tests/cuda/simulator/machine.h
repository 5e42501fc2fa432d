// The simulated machine. Work on a stream runs as late as it may, so that a missing wait shows.
// Device memory is unreadable except to the operation in hand, whose every first touch is checked.
#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include <cuda_runtime_api.h>

#include "cuda/simulator/controls.h"

namespace mx::simulator {

// For each stream's number, how many of its operations are known to be over.
using Progress = std::map<int, int64_t>;

// Returns false if it has to wait for another stream.
using Work = std::function<bool()>;

}  // namespace mx::simulator

struct CUstream_st {
  struct Operation {
    mx::simulator::Work work;
    mx::simulator::Progress after;
  };

  int number = 0;
  int device = 0;
  std::deque<Operation> queue;
  int64_t done = 0;
  bool polled = false;
  // Set while it is being captured.
  std::thread::id capturer;
  bool capture_spoiled = false;
  std::vector<mx::simulator::Work> captured;
};

namespace mx::simulator {

Controls& TheControls();
// The GPU of this thread's context, or -1 if it has none.
int& ChosenDevice();
// For a call that needs a context. With none, CUDA would make one on GPU 0.
int CurrentDevice();
void Violation(const std::string& what);

// Every stand-in holds one for the length of its call.
class Call {
 public:
  Call();
  // Whether the test has chosen this call to fail.
  static bool Fails() { return TheControls().calls_until_failure-- == 0; }
  // Whether this thread is capturing a stream, which a call that it forbids then spoils.
  static bool ForbiddenByCapture(const char* name);

 private:
  std::lock_guard<std::mutex> lock_;
};

cudaStream_t AddStream();
void RemoveStream(cudaStream_t stream);
void Enqueue(cudaStream_t stream, Work work);
// Runs a stream as far as it can go. If it ends, the host knows so from then on.
bool Drain(cudaStream_t stream);
void DrainDevice(int device);

std::byte* AllocateDeviceMemory(size_t bytes);
void FreeDeviceMemory(void* memory);
int64_t UsedBytes(int device);
bool IsDeviceAddress(const void* address);
// Checks device memory that is touched until EndAccess against this operation.
void BeginAccess(const CUstream_st& stream);
void EndAccess();

// Runs a grid, a block at a time, with a fiber for each thread and in shuffled order.
void RunGrid(dim3 grid, dim3 block, const std::function<void()>& kernel);

}  // namespace mx::simulator
