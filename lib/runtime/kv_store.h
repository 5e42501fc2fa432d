#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "backends/backend.h"
#include "backends/kv_layout.h"
#include "base/memory.h"
#include "base/pinned.h"
#include "runtime/blueprint.h"
#include "runtime/prefix_cache.h"

namespace mx {

// Where a model's KV pages come from. When memory is short, the prefix cache gives way. Safe to use
// from any thread.
class KvStore : Pinned {
 public:
  KvStore(const Blueprint& blueprint, Backend& backend, MemoryBudget& budget);
  ~KvStore();

  const KvLayout& layout() const { return layout_; }
  PrefixCache& prefixes() { return prefixes_; }
  int64_t bytes() const { return pages_ * layout_.page_bytes; }

  KvPage NewPage();
  // Fails if host memory could not hold this many more. It takes none.
  void CheckRoomFor(int64_t pages) const;
  // Puts a copy in place of a page that anything else holds too.
  void MakeWritable(KvPage& page);

  void Read(const KvPage& page, std::span<std::byte> out) { backend_.ReadKvPage(page, out); }
  KvPage PageFrom(std::span<const std::byte> bytes);

 private:
  AttentionShape shape_;
  KvLayout layout_;
  Backend& backend_;
  MemoryBudget& budget_;
  std::atomic<int64_t> pages_ = 0;
  PrefixCache prefixes_;
};

}  // namespace mx
