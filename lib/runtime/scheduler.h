#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <optional>
#include <span>
#include <thread>
#include <vector>

#include "base/failure.h"
#include "base/pinned.h"
#include "base/thread.h"
#include "model/forward_pass.h"
#include "moe/statistics.h"
#include "runtime/sequence.h"

namespace mx {

class Job;

class JobListener {
 public:
  // Called with the scheduler's lock held, on whichever thread ran the job.
  virtual void OnFinished(Job& job) noexcept = 0;

 protected:
  ~JobListener() = default;
};

// A request to run all of a sequence's pending tokens. Its owner leaves it and the sequence alone
// from handing it over until it has finished, except to set `cancelled`.
class Job : Pinned {
 public:
  // Logits or, for a position in a source, the encoder's output.
  virtual void TakeOutput(int64_t position, std::span<const float> values) = 0;

  Sequence* sequence = nullptr;
  int64_t first_wanted_position = 0;
  Clock::time_point deadline = Clock::time_point::max();
  std::atomic<bool> cancelled = false;
  std::optional<Failure> failure;

 protected:
  ~Job() = default;

 private:
  friend class Scheduler;

  JobListener* listener_ = nullptr;
  int64_t cached_at_start_ = 0;
  // Of the next pass through the decoder.
  int64_t runnable_rows_ = 0;
  bool finished_ = false;
  bool in_round_ = false;
  bool interrupted_ = false;
};

// Merges the jobs that are pending at the same time into rounds of one pass through each stack.
//
// The owner of the oldest job runs the next round, so a lone caller works on its own thread with
// no hand-over. Submitted jobs are owned by a service thread, started on first use.
class Scheduler : Pinned {
 public:
  Scheduler(ForwardPass& forward, RoutingStatistics& statistics, int64_t max_rows);
  ~Scheduler();

  // Returns when the job has finished or failed.
  void Run(Job& job);
  // Queues all of the jobs, or throws and queues none.
  void Submit(std::span<Job* const> jobs, JobListener& listener);

 private:
  using Lock = std::unique_lock<std::mutex>;

  void Enqueue(Job& job, JobListener* listener);
  void Serve();
  void RunRound(Lock& lock) noexcept;
  void AwaitCompany(Lock& lock);
  void ChooseRound();
  bool Execute();
  void GatherSources();
  void FindRunnableRows();
  void GatherDecoderRows();
  void AddToBatch(Job& job, int64_t rows);
  bool RunPass();
  void FinishEndedJobs();
  static void Finish(Job& job);

  ForwardPass& forward_;
  RoutingStatistics& statistics_;
  int64_t max_rows_;

  std::mutex mutex_;
  std::condition_variable round_ended_;
  std::condition_variable job_arrived_;
  std::condition_variable service_needed_;
  std::vector<Job*> pending_;  // oldest first
  bool round_running_ = false;
  bool stopping_ = false;
  size_t expected_jobs_ = 0;
  Clock::time_point patience_ends_;
  std::thread service_;

  // Only the thread that runs the round uses these.
  std::vector<Job*> round_;
  std::vector<Job*> job_of_sequence_;
  Batch batch_;
  bool last_pass_was_mixed_ = false;
};

}  // namespace mx
