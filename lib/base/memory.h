#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "base/pinned.h"

namespace mx {

// Zeroed memory, aligned for any vector. Large buffers come straight from the OS: they are
// resident only once touched, and go back to it when freed.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(int64_t bytes);

  std::byte* data() const { return memory_.get(); }
  int64_t size() const { return memory_ ? memory_.get_deleter().bytes : 0; }

  template <class T>
  T* As() const {
    return reinterpret_cast<T*>(data());
  }

  // Scratch space for `count` values. The contents are lost when it grows.
  template <class T>
  T* Reserve(int64_t count) {
    const int64_t bytes = count * static_cast<int64_t>(sizeof(T));
    if (bytes > size()) *this = Buffer(bytes + bytes / 2);
    return As<T>();
  }

  // Asks the OS to keep pages that are touched from now on near one NUMA node.
  void PreferNode(int node) const;

 private:
  struct Release {
    int64_t bytes;
    void operator()(std::byte* memory) const;
  };
  std::unique_ptr<std::byte, Release> memory_;
};

// Counts memory against a limit. The OS grants more than it has and later kills the process, so
// large needs are checked here first.
class MemoryBudget : Pinned {
 public:
  // Bytes that go back to the budget when the last copy is dropped.
  using Lease = std::shared_ptr<void>;

  // A limit of zero leaves only the machine's own.
  explicit MemoryBudget(int64_t limit) : limit_(limit) {}

  int64_t limit() const { return limit_; }
  // What a use that can do without it may take. That leaves some of the limit for the process's
  // uncounted memory, and some of the machine's for others.
  int64_t Spare() const;

  // Both ask the cache, if there is one, to give back what is lacking.
  void Check(int64_t bytes, std::string_view purpose) const;
  Lease Take(int64_t bytes, std::string_view purpose);
  // For the cache itself. Null if that would pass the limit.
  Lease TakeIfFree(int64_t bytes);
  // `shrink` frees some memory, or returns false. Set it while no other thread uses the budget.
  void SetCache(std::function<bool()> shrink) { shrink_cache_ = std::move(shrink); }
  // Likewise for one that gives way first.
  void SetLesserCache(std::function<bool()> shrink) { shrink_lesser_cache_ = std::move(shrink); }

 private:
  int64_t limit_;
  std::atomic<int64_t> used_ = 0;
  std::function<bool()> shrink_cache_;
  std::function<bool()> shrink_lesser_cache_;
};

// "1.5 GiB"
std::string FormatBytes(int64_t bytes);

}  // namespace mx
