#include "base/thread_team.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <thread>
#include <utility>

#include <hwy/cache_control.h>

#include "base/arithmetic.h"
#include "base/operation_timer.h"
#include "base/thread.h"

namespace mx {
namespace {

// Long enough to bridge the serial work between two steps; waking a sleeper costs tens of µs.
constexpr std::chrono::microseconds kSpinTime{500};
constexpr int kPausesPerYield = 128;

}  // namespace

class alignas(128) ThreadTeam::Worker : Pinned {
 public:
  Worker(int member, std::span<const int> cpus)
      : thread_(StartThread([this, member] { Serve(member); }, cpus)) {}

  ~Worker() {
    Set(kStopping);
    thread_.join();
  }

  void Post(const Job& job) {
    job_ = &job;
    Set(kPosted);
  }

  bool Revoke() {
    State expected = kPosted;
    return state_.compare_exchange_strong(expected, kIdle);
  }

  void Join() {
    for (State state = state_; state != kIdle;) state = AwaitChange(state);
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  enum State : int32_t { kIdle, kPosted, kRunning, kStopping };

  void Set(State state) {
    state_ = state;
    state_.notify_all();
  }

  State AwaitChange(State old) {
    const Clock::time_point give_up = Clock::now() + kSpinTime;
    do {
      for (int i = 0; i < kPausesPerYield; ++i) {
        if (const State state = state_; state != old) return state;
        hwy::Pause();
      }
      std::this_thread::yield();  // the awaited thread may need this core
    } while (Clock::now() < give_up);
    state_.wait(old);
    return state_;
  }

  void Serve(int member) {
    for (State state = AwaitChange(kIdle); state != kStopping; state = AwaitChange(kIdle)) {
      if (state != kPosted || !state_.compare_exchange_strong(state, kRunning)) continue;
      try {
        (*job_)(member);
      } catch (...) {
        failure_ = std::current_exception();
      }
      Set(kIdle);
    }
  }

  std::atomic<State> state_ = kIdle;
  const Job* job_ = nullptr;
  std::exception_ptr failure_;
  std::thread thread_;
};

ThreadTeam::ThreadTeam(int size, std::span<const std::vector<int>> cpus) {
  for (int member = 1; member < size; ++member) {
    workers_.push_back(
        std::make_unique<Worker>(member, cpus.empty() ? std::span<const int>() : cpus[member]));
  }
}

ThreadTeam::~ThreadTeam() = default;

void ThreadTeam::Post(int member, const Job& job) { workers_[member - 1]->Post(job); }
bool ThreadTeam::Revoke(int member) { return workers_[member - 1]->Revoke(); }
void ThreadTeam::Join(int member) { workers_[member - 1]->Join(); }

void Crew::ParallelFor(int64_t count, int64_t grain, RangeJob job) const {
  const int hands = static_cast<int>(std::min<int64_t>(size_, CeilDiv(count, grain)));
  if (hands == 0) return;
  if (hands == 1) return job(0, count, 0);

  const OperationTimer::Parallel timed;
  std::atomic<int64_t> next = 0;
  const auto take_ranges = [&](int member) {
    int64_t begin = next;
    while (begin < count) {
      const int64_t share = CeilDiv(count - begin, int64_t{2} * hands);
      const int64_t end = std::min(count, begin + RoundUp(share, grain));
      if (!next.compare_exchange_weak(begin, end)) continue;
      job(begin, end, member - first_);
      begin = next;
    }
  };
  const ThreadTeam::Job posted = take_ranges;
  for (int hand = 1; hand < hands; ++hand) team_->Post(first_ + hand, posted);

  // Every hand must have let go of this frame before a failure unwinds it.
  std::exception_ptr failure;
  for (int hand = 0; hand < hands; ++hand) {
    try {
      if (hand == 0) {
        take_ranges(first_);
      } else if (!team_->Revoke(first_ + hand)) {
        team_->Join(first_ + hand);
      }
    } catch (...) {
      next = count;
      if (!failure) failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace mx
