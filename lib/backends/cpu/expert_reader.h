#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "backends/cpu/weights.h"
#include "base/pinned.h"

namespace mx::cpu {

// Threads that read experts past the OS's cache and pack them, a strip at a time, in the order
// asked. Several reads are in flight at once, which a drive needs for its full rate.
class ExpertReader : Pinned {
 public:
  // The reader's alone from Start until it has ended.
  class Job {
    friend ExpertReader;
    int64_t strips_left_ = 0;
    std::exception_ptr failure_;
  };

  ExpertReader();
  ~ExpertReader() { Stop(); }

  // What its threads hold while they read experts like this one.
  static int64_t BytesFor(const FeedForwardSource& source);

  void Start(Job& job, const FeedForwardSource& source, const PackedWeights& target);
  bool HasEnded(const Job& job);
  // Throws what a read threw.
  void Finish(Job& job);
  // Drops what has not been started, and waits for the rest. Returns whether it is whole even so.
  bool Cancel(Job& job);

  int64_t TakeBytesRead() { return bytes_read_.exchange(0); }

 private:
  struct Strip {
    Job* job;
    MatrixSource source;
    PackedMatrix target;
    int64_t first_row;
    // Instead of the target.
    float* bias = nullptr;
  };

  void Serve();
  void Stop();

  std::mutex mutex_;
  std::condition_variable queued_;
  std::condition_variable ended_;
  std::deque<Strip> strips_;
  bool stopping_ = false;
  std::atomic<int64_t> bytes_read_ = 0;
  std::vector<std::thread> threads_;
};

}  // namespace mx::cpu
