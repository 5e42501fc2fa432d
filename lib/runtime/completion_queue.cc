#include "runtime/completion_queue.h"

#include <utility>
#include <vector>

#include "base/error.h"

namespace mx {
namespace {

constexpr int64_t kDefaultCapacity = 1024;
constexpr int64_t kMaxCapacity = 1 << 16;

}  // namespace

CompletionQueue::CompletionQueue(std::shared_ptr<Model> model, int64_t capacity)
    : model_(std::move(model)), capacity_(capacity == 0 ? kDefaultCapacity : capacity) {
  if (capacity < 0 || capacity > kMaxCapacity) {
    Fail(Code::kInvalidArgument, "a queue's capacity must be from 1 to {}, or 0 for the default",
         kMaxCapacity);
  }
  outstanding_.reserve(capacity_);
}

CompletionQueue::~CompletionQueue() {
  std::unique_lock lock(mutex_);
  for (const auto& [job, entry] : outstanding_) job->cancelled = true;
  changed_.wait(lock, [&] { return finished_.size() == outstanding_.size(); });
  for (const auto& [job, entry] : outstanding_) {
    if (!entry.session->Unpark()) continue;
    entry.session->AbandonStep();
    job->cancelled = false;
  }
}

void CompletionQueue::Submit(std::span<const Submission> submissions) {
  std::unordered_map<Job*, Entry> entries;
  std::vector<Job*> jobs;
  jobs.reserve(submissions.size());
  try {
    for (const auto& [session, tag] : submissions) {
      if (&session->model() != model_.get()) {
        Fail(Code::kInvalidArgument, "the session belongs to another model than the queue");
      }
      entries.emplace(session.get(), Entry{Session::Claim(session), tag, {session.get()}});
      session->BeginStep();
      jobs.push_back(session.get());
    }
    Enqueue(entries, jobs);
  } catch (...) {
    for (Job* job : jobs) static_cast<Session*>(job)->AbandonStep();
    throw;
  }
}

// If it fails, `entries` still holds the sessions.
void CompletionQueue::Enqueue(std::unordered_map<Job*, Entry>& entries,
                              std::span<Job* const> jobs) {
  std::unique_lock lock(mutex_);
  if (std::ssize(outstanding_) + std::ssize(entries) > capacity_) {
    std::erase_if(finished_, [&](Job* job) {
      return outstanding_.at(job).session->closed() && outstanding_.erase(job) > 0;
    });
    changed_.notify_all();
  }
  if (std::ssize(outstanding_) + std::ssize(entries) > capacity_) {
    Fail(Code::kBusy,
         "the queue is full: it holds {} steps of at most {}, and {} more were submitted",
         outstanding_.size(), capacity_, entries.size());
  }
  outstanding_.merge(entries);
  lock.unlock();  // the scheduler's lock always comes first
  try {
    model_->scheduler().Submit(jobs, *this);
  } catch (...) {
    lock.lock();
    for (Job* job : jobs) entries.insert(outstanding_.extract(job));
    changed_.notify_all();
    throw;
  }
}

void CompletionQueue::OnFinished(Job& job) noexcept {
  const std::lock_guard lock(mutex_);
  static_cast<Session&>(job).Park();
  finished_.splice(finished_.end(), outstanding_.at(&job).place);
  changed_.notify_all();
}

std::optional<Completion> CompletionQueue::Wait(Clock::time_point deadline) {
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait_until(lock, deadline, [&] { return !finished_.empty() || outstanding_.empty(); });
    if (finished_.empty()) return std::nullopt;
    const auto node = outstanding_.extract(finished_.front());
    finished_.pop_front();
    if (outstanding_.empty()) changed_.notify_all();
    lock.unlock();

    const auto& [session, tag, place] = node.mapped();
    if (!session->Unpark()) continue;
    try {
      return Completion{tag, session->EndStep(), std::nullopt};
    } catch (...) {
      return Completion{tag, {}, Failure::FromCurrentException()};
    }
  }
}

}  // namespace mx
