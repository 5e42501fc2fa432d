#include "backends/cpu/disk_experts.h"

#include <algorithm>
#include <deque>
#include <mutex>
#include <utility>

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/expert_cache.h"
#include "backends/cpu/linear.h"
#include "base/thread.h"

namespace mx::cpu {
namespace {

// Enough to keep the drive busy while an expert runs. More would only evict more.
constexpr int64_t kBytesInFlight = 32 << 20;

class DiskExperts : public ExpertDevice {
 public:
  DiskExperts(std::span<const ExpertSource> experts, WeightFormat format, int64_t cache_bytes,
              const Crew& crew, MemoryBudget& budget)
      : ExpertDevice({.name = std::string(kDisk),
                      .kind = std::string(kDisk),
                      .memory_bytes = int64_t{1} << 50,
                      .speed = 0.25,
                      .works_in_wait = true}),
        format_(format),
        budget_(budget),
        cache_(experts, format, cache_bytes, budget),
        runner_(crew) {
    budget.SetCache({[this] {
                       const std::lock_guard lock(mutex_);
                       return cache_.Shrink();
                     },
                     [this] {
                       const std::lock_guard lock(mutex_);
                       return cache_.IdleBytes();
                     }});
  }
  ~DiskExperts() override { budget_.SetCache({}); }

  int64_t Footprint(const ExpertSource& expert) const override {
    return FeedForwardBytes(expert.matrices, format_);
  }

  std::vector<std::shared_ptr<const Weights>> Load(std::span<const ExpertSource> experts,
                                                   bool /*live*/, LoadProgress progress) override {
    const std::lock_guard lock(mutex_);
    std::vector<std::shared_ptr<const Weights>> entries;
    for (const ExpertSource& expert : experts) {
      cache_.Reserve();
      entries.emplace_back(&cache_.Find(expert), [](const Weights*) {});
      progress(expert.matrices.bytes());
    }
    return entries;
  }

  // Reads start here, and so overlap the work of the devices that are waited for first.
  void Submit(Rows in, std::span<const ExpertTask> tasks, Rows out) override {
    std::unique_lock lock(mutex_);
    in_ = in;
    out_ = out;
    CountUses(tasks);
    try {
      for (const ExpertTask& task : tasks) {
        const bool cached = Of(task).slot != nullptr;
        (cached ? held_ : unread_).push_back(task);
        if (cached) cache_.Hold(Of(task));
      }
      counts_ = {std::ssize(held_), std::ssize(unread_)};
      StartReads();
    } catch (...) {
      Abandon();
      throw;
    }
    until_wait_ = std::move(lock);
  }

  double Wait() override {
    const std::unique_lock lock = std::move(until_wait_);
    const Clock::time_point start = Clock::now();
    try {
      while (!held_.empty()) RunNext();
    } catch (...) {
      Abandon();
      throw;
    }
    return SecondsSince(start);
  }

  CacheCounts TakeCacheCounts() override {
    counts_.bytes_read = cache_.reader().TakeBytesRead();
    return std::exchange(counts_, {});
  }

 private:
  ExpertCache::Entry& Of(const ExpertTask& task) { return cache_.Own(*task.expert); }

  void CountUses(std::span<const ExpertTask> tasks) {
    const int64_t layer = Of(tasks[0]).source.layer;
    if (layer <= std::exchange(last_layer_, layer)) cache_.EndPass();
    for (const ExpertTask& task : tasks) {
      Of(task).pending +=
          static_cast<double>(task.input_rows.size()) / static_cast<double>(in_.count);
    }
  }

  void StartReads() {
    int64_t reading = std::ranges::count_if(held_, [&](const ExpertTask& task) {
      return !cache_.reader().HasEnded(Of(task).slot->job);
    });
    for (; !unread_.empty() && (reading < 2 || reading * cache_.slot_bytes() < kBytesInFlight);
         ++reading) {
      if (!cache_.Hold(Of(unread_.front()))) return;
      held_.push_back(unread_.front());
      unread_.pop_front();
    }
  }

  // Runs the first expert once it has been read, and with it those behind it that have been too.
  void RunNext() {
    ready_.clear();
    for (const ExpertTask& task : held_) {
      ExpertCache::Slot& slot = *Of(task).slot;
      if (!ready_.empty() && !cache_.reader().HasEnded(slot.job)) break;
      cache_.reader().Finish(slot.job);
      ready_.push_back({&*slot.weights, task.input_rows, task.first_output});
    }
    StartReads();
    runner_.FeedForward(in_, ready_, out_);
    for (size_t done = 0; done < ready_.size(); ++done, held_.pop_front())
      cache_.Release(Of(held_.front()));
    StartReads();
  }

  void Abandon() {
    for (const std::deque<ExpertTask>* tasks : {&held_, &unread_}) {
      for (const ExpertTask& task : *tasks) cache_.Release(Of(task));
    }
    held_.clear();
    unread_.clear();
  }

  WeightFormat format_;
  MemoryBudget& budget_;
  // Another thread that needs memory may shrink the cache, but not between Submit and Wait. It is
  // recursive because reserving the first slot may ask for that too.
  std::recursive_mutex mutex_;
  std::unique_lock<std::recursive_mutex> until_wait_;
  ExpertCache cache_;
  LinearRunner runner_;

  Rows in_;
  Rows out_;
  std::deque<ExpertTask> unread_;
  std::deque<ExpertTask> held_;
  std::vector<ExpertTask> ready_;
  int64_t last_layer_ = -1;
  CacheCounts counts_;
};

}  // namespace

std::unique_ptr<ExpertDevice> MakeDiskDevice(std::span<const ExpertSource> experts,
                                             WeightFormat format, int64_t cache_bytes,
                                             const Crew& crew, MemoryBudget& budget) {
  return std::make_unique<DiskExperts>(experts, format, cache_bytes, crew, budget);
}

int64_t LeastDiskMemory(std::span<const ExpertSource> experts, WeightFormat format) {
  return ExpertCache::SlotBytes(experts, format) + ExpertCache::ReaderBytes(experts);
}

}  // namespace mx::cpu
