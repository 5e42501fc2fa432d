#include "runtime/scheduler.h"

#include <algorithm>
#include <bit>
#include <ranges>
#include <utility>

namespace mx {
namespace {

constexpr Clock::duration kMaxPatience = std::chrono::milliseconds(4);
// While sessions stream, prompts get this part of a pass, but enough rows to run efficiently.
constexpr int64_t kPromptShareDivisor = 4;
constexpr int64_t kLeastPromptRows = 64;

std::optional<Code> ReasonToStop(const Job& job, Clock::time_point now) {
  if (job.cancelled) return Code::kCancelled;
  if (now >= job.deadline) return Code::kTimedOut;
  return std::nullopt;
}

}  // namespace

Scheduler::Scheduler(ForwardPass& forward, RoutingStatistics& statistics, int64_t max_rows)
    : forward_(forward), statistics_(statistics), max_rows_(max_rows) {
  round_.reserve(max_rows);
  job_of_sequence_.reserve(max_rows);
  batch_.tokens.reserve(max_rows);
  batch_.sequences.reserve(max_rows);
  batch_.sources.reserve(max_rows);
  batch_.wanted_rows.reserve(max_rows);
}

Scheduler::~Scheduler() {
  {
    const Lock lock(mutex_);
    stopping_ = true;
  }
  service_needed_.notify_one();
  if (service_.joinable()) service_.join();
}

void Scheduler::Enqueue(Job& job, JobListener* listener) {
  job.failure.reset();
  job.listener_ = listener;
  job.cached_at_start_ = job.sequence->first_pending();
  job.finished_ = job.in_round_ = job.interrupted_ = false;
  if (job.cancelled) job.failure.emplace(Code::kCancelled);
  if (job.failure || job.sequence->pending() == 0) return Finish(job);
  pending_.push_back(&job);
  if (pending_.size() >= expected_jobs_) job_arrived_.notify_one();
}

void Scheduler::Run(Job& job) {
  Lock lock(mutex_);
  Enqueue(job, nullptr);
  while (!job.finished_) {
    if (!round_running_ && pending_.front() == &job) {
      RunRound(lock);
    } else {
      round_ended_.wait(lock);
    }
  }
}

void Scheduler::Submit(std::span<Job* const> jobs, JobListener& listener) {
  const Lock lock(mutex_);
  if (!service_.joinable()) service_ = StartThread([this] { Serve(); });
  pending_.reserve(std::bit_ceil(pending_.size() + jobs.size()));
  for (Job* job : jobs) Enqueue(*job, &listener);
  service_needed_.notify_one();
}

void Scheduler::Serve() {
  Lock lock(mutex_);
  while (!stopping_) {
    if (!round_running_ && !pending_.empty() && pending_.front()->listener_ != nullptr) {
      RunRound(lock);
    } else {
      service_needed_.wait(lock);
    }
  }
}

// Sessions that have just been handed a token are about to ask for the next. Starting without
// them would split the sessions into groups that take turns, each reading all the weights.
void Scheduler::AwaitCompany(Lock& lock) {
  job_arrived_.wait_until(lock, patience_ends_, [&] { return pending_.size() >= expected_jobs_; });
}

// An interrupted round is run again without newcomers, so that a stream of cancelled steps cannot
// starve the others.
void Scheduler::ChooseRound() {
  round_.clear();
  const bool retrying = pending_.front()->interrupted_;
  for (Job* job : pending_) {
    if (std::ssize(round_) == max_rows_ || job->interrupted_ != retrying) break;
    job->in_round_ = true;
    round_.push_back(job);
  }
}

void Scheduler::RunRound(Lock& lock) noexcept {
  round_running_ = true;
  AwaitCompany(lock);
  ChooseRound();

  lock.unlock();
  const Clock::time_point start = Clock::now();
  const bool completed = Execute();
  const Clock::time_point end = Clock::now();
  lock.lock();

  expected_jobs_ = completed ? pending_.size() : 0;
  patience_ends_ = end + std::min((end - start) / 4, kMaxPatience);
  for (Job* job : round_) {
    job->in_round_ = false;
    job->interrupted_ = !completed;
  }
  FinishEndedJobs();
  round_running_ = false;
  round_ended_.notify_all();
  if (!pending_.empty() && pending_.front()->listener_ != nullptr) service_needed_.notify_one();
}

// Returns false if a pass was given up because one of its jobs had to stop.
bool Scheduler::Execute() {
  GatherSources();
  if (!RunPass()) return false;
  GatherDecoderRows();
  return RunPass();
}

// Whole sources, oldest first, while they fit. One that never would runs alone.
void Scheduler::GatherSources() {
  batch_.Clear(/*encoder=*/true);
  job_of_sequence_.clear();
  for (Job* job : round_) {
    const int64_t rows = job->sequence->unencoded();
    if (rows == 0) continue;
    if (!batch_.tokens.empty() && std::ssize(batch_.tokens) + rows > max_rows_) break;
    AddToBatch(*job, rows);
  }
}

// Of the jobs whose next page is the same, one runs it and the others wait to reuse it.
void Scheduler::FindRunnableRows() {
  for (auto next = round_.begin(); next != round_.end(); ++next) {
    Job& job = **next;
    job.runnable_rows_ = 0;
    if (job.failure || job.sequence->unencoded() > 0) continue;
    try {
      job.sequence->Reuse(job.first_wanted_position);
    } catch (...) {
      job.failure = Failure::FromCurrentException();
      continue;
    }
    const auto leads = [&](const Job* other) {
      return other->runnable_rows_ > 0 &&
             job.sequence->CanWaitFor(*other->sequence, job.first_wanted_position);
    };
    if (job.sequence->pending() == 1 || std::none_of(round_.begin(), next, leads)) {
      job.runnable_rows_ = job.sequence->pending();
    }
  }
}

// Each job gets an equal share of the rows, and what short ones leave goes to the longer.
void Scheduler::GatherDecoderRows() {
  batch_.Clear(/*encoder=*/false);
  job_of_sequence_.clear();
  FindRunnableRows();
  std::ranges::sort(round_, {}, &Job::runnable_rows_);

  // A stream that ran beside a prompt, and is a little late for this pass, is still there.
  const int64_t streams = std::ranges::count(round_, 1, &Job::runnable_rows_);
  const bool mixed = streams > 0 && round_.back()->runnable_rows_ > 1;
  const bool streaming = std::exchange(last_pass_was_mixed_, mixed) || mixed;
  const int64_t prompt_rows = std::max(max_rows_ / kPromptShareDivisor, kLeastPromptRows);
  const int64_t rows =
      streaming ? std::min(max_rows_, std::ssize(round_) + prompt_rows) : max_rows_;
  for (int64_t jobs_left = std::ssize(round_); Job* job : round_) {
    const int64_t share = (rows - std::ssize(batch_.tokens)) / jobs_left--;
    if (job->runnable_rows_ > 0) AddToBatch(*job, std::min(job->runnable_rows_, share));
  }
}

// A prompt that cannot fit fails early and gives back what it took, so that the others go on.
void Scheduler::AddToBatch(Job& job, int64_t rows) {
  try {
    if (!batch_.for_encoder && rows < job.sequence->pending()) job.sequence->CheckMemory();
    job.sequence->Join(batch_, rows, job.first_wanted_position);
    job_of_sequence_.push_back(&job);
  } catch (...) {
    job.failure = Failure::FromCurrentException();
    job.sequence->RerunFrom(job.cached_at_start_);
  }
}

bool Scheduler::RunPass() {
  if (batch_.tokens.empty()) return true;

  const auto keep_going = [&] {
    const Lock lock(mutex_);
    FinishEndedJobs();
    const Clock::time_point now = Clock::now();
    return std::ranges::none_of(round_,
                                [&](Job* job) { return ReasonToStop(*job, now).has_value(); });
  };
  size_t owner = 0;
  const auto take_output = [&](int64_t row, std::span<const float> values) {
    while (row >= batch_.sequences[owner].first_row + batch_.sequences[owner].count) ++owner;
    const SequenceRows& rows = batch_.sequences[owner];
    Job& job = *job_of_sequence_[owner];
    try {
      if (!job.failure)
        job.TakeOutput(job.sequence->first_pending() + row - rows.first_row, values);
    } catch (...) {
      job.failure = Failure::FromCurrentException();
    }
  };
  try {
    if (!forward_.Run(batch_, keep_going, take_output)) return false;
    statistics_.Add(forward_.routing());
    for (const auto& [job, rows] : std::views::zip(job_of_sequence_, batch_.sequences)) {
      if (!job->failure) job->sequence->Advance(rows, forward_.routing());
    }
  } catch (...) {
    for (Job* job : job_of_sequence_) job->failure = Failure::FromCurrentException();
  }
  return true;
}

// Those outside the round that are done, cancelled or late.
void Scheduler::FinishEndedJobs() {
  const Clock::time_point now = Clock::now();
  const auto finish_if_ended = [&](Job* job) {
    if (job->in_round_) return false;
    if (!job->failure && job->sequence->pending() > 0) {
      const std::optional<Code> reason = ReasonToStop(*job, now);
      if (!reason) return false;
      job->failure.emplace(*reason);
    }
    Finish(*job);
    return true;
  };
  if (std::erase_if(pending_, finish_if_ended) > 0) round_ended_.notify_all();
}

void Scheduler::Finish(Job& job) {
  job.finished_ = true;
  if (job.listener_ != nullptr) job.listener_->OnFinished(job);
}

}  // namespace mx
