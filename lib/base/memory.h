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

  struct Cache {
    // Frees some memory, or returns false.
    std::function<bool()> shrink = [] { return false; };
    // How much it could free.
    std::function<int64_t()> idle_bytes = [] { return 0; };
  };

  // A limit of zero leaves only the machine's own.
  explicit MemoryBudget(int64_t limit) : limit_(limit) {}

  int64_t limit() const { return limit_; }
  // What a use that can do without it may take. That leaves some of the limit for the process's
  // uncounted memory, and some of the machine's for others.
  int64_t Spare() const;

  // Fails if there would be no room even with the caches emptied.
  void Check(int64_t bytes, std::string_view purpose) const;
  // The caches give way before it cuts into what Spare leaves.
  Lease Take(int64_t bytes, std::string_view purpose);
  // For the cache itself, to which the lesser one gives up all but a little. Null if none is spare.
  Lease TakeIfSpare(int64_t bytes);

  // Set these while no other thread uses the budget. The lesser one gives way first.
  void SetCache(Cache cache) { cache_ = std::move(cache); }
  void SetLesserCache(Cache cache) { lesser_cache_ = std::move(cache); }

 private:
  int64_t SpareInLimit() const;
  Lease TakeWithinLimit(int64_t bytes);
  void Reclaim(const Cache& cache, int64_t wanted_use) const;

  int64_t limit_;
  std::atomic<int64_t> used_ = 0;
  Cache cache_;
  Cache lesser_cache_;
};

// "1.5 GiB"
std::string FormatBytes(int64_t bytes);

}  // namespace mx
