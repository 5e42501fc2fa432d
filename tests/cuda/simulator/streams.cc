#include <algorithm>
#include <cstdio>
#include <list>

#include "cuda/simulator/machine.h"

namespace mx::simulator {
namespace {

std::mutex machine_mutex;
std::list<CUstream_st> streams;
Progress known_to_host;

bool Advance(CUstream_st& stream) {
  for (; !stream.queue.empty(); stream.queue.pop_front(), ++stream.done) {
    if (TheControls().gpus_stall) return false;
    BeginAccess(stream);
    const bool over = stream.queue.front().work();
    EndAccess();
    if (!over) return false;
  }
  return true;
}

}  // namespace

Controls& TheControls() {
  static Controls controls;
  return controls;
}

int& ChosenDevice() {
  thread_local int device = -1;
  return device;
}

int CurrentDevice() {
  if (ChosenDevice() < 0) Violation("a call started GPU 0, which nobody had chosen");
  return std::max(ChosenDevice(), 0);
}

void Violation(const std::string& what) {
  std::fprintf(stderr, "simulator: %s\n", what.c_str());
  TheControls().violations.push_back(what);
}

Call::Call() : lock_(machine_mutex) {}

bool Call::ForbiddenByCapture(const char* name) {
  const auto stream =
      std::ranges::find(streams, std::this_thread::get_id(), &CUstream_st::capturer);
  if (stream == streams.end()) return false;
  Violation(std::string(name) + " was called during a graph capture");
  return stream->capture_spoiled = true;
}

cudaStream_t AddStream() {
  static int count = 0;
  CUstream_st& stream = streams.emplace_back();
  stream.number = ++count;
  stream.device = CurrentDevice();
  return &stream;
}

void RemoveStream(cudaStream_t stream) {
  if (!Drain(stream)) Violation("a stream was destroyed with a transfer that cannot end");
  streams.remove_if([&](const CUstream_st& known) { return &known == stream; });
}

void Enqueue(cudaStream_t stream, Work work) {
  if (stream->capturer != std::thread::id()) return stream->captured.push_back(std::move(work));
  stream->queue.push_back({std::move(work), known_to_host});
  stream->polled = false;
}

bool Drain(cudaStream_t stream) {
  // Each turn lets a transfer get one step further.
  for (int turn = 0; !Advance(*stream); ++turn) {
    if (turn == 4) return false;
    for (CUstream_st& other : streams) Advance(other);
  }
  known_to_host[stream->number] = stream->done;
  return true;
}

void DrainDevice(int device) {
  for (CUstream_st& stream : streams) {
    // The host learns nothing from this: CUDA does not promise that freeing waits.
    if (stream.device != device || Advance(stream) || !TheControls().gpus_stall) continue;
    Violation("the host waited with no deadline to free memory");
  }
}

}  // namespace mx::simulator
