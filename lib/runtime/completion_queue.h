#pragma once

#include <condition_variable>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <unordered_map>

#include "base/failure.h"
#include "base/pinned.h"
#include "runtime/session.h"

namespace mx {

// The caller's names for a session, handed back with its result.
struct Tag {
  void* handle = nullptr;
  void* user_data = nullptr;
};

struct Submission {
  std::shared_ptr<Session> session;
  Tag tag;
};

struct Completion {
  Tag tag;
  Token token;
  std::optional<Failure> failure;
};

// Steps that run without a waiting thread. A session stays claimed from Submit until Wait hands
// its step back. Safe to use from any thread.
class CompletionQueue final : JobListener, Pinned {
 public:
  CompletionQueue(std::shared_ptr<Model> model, int64_t capacity);
  // Cancels the steps that are still running, and waits for them to stop.
  ~CompletionQueue();

  // Takes all of the steps, or throws and takes none.
  void Submit(std::span<const Submission> submissions);
  // Unset if the time runs out, or at once if no step is outstanding.
  std::optional<Completion> Wait(Clock::time_point deadline);

 private:
  struct Entry {
    Session::Claim session;
    Tag tag;
    // Its place in `finished_`, made beforehand because OnFinished cannot fail.
    std::list<Job*> place;
  };

  void Enqueue(std::unordered_map<Job*, Entry>& entries, std::span<Job* const> jobs);
  void OnFinished(Job& job) noexcept override;

  std::shared_ptr<Model> model_;
  int64_t capacity_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::unordered_map<Job*, Entry> outstanding_;
  std::list<Job*> finished_;
};

}  // namespace mx
