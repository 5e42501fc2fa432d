#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <vector>

#include "base/memory.h"
#include "base/pinned.h"

namespace mx {

// Equal blocks of memory, cut from address space that is mapped far ahead. Mapping each block
// would take a process-wide lock, and so wait for any thread that is loading or freeing weights.
// A block is resident only from its first use until it is given back. Safe to use from any thread.
class BlockPool : Pinned {
 public:
  explicit BlockPool(int64_t block_bytes);

  // The contents are arbitrary.
  std::byte* Take();
  void Give(std::byte* block) noexcept;

 private:
  int64_t block_bytes_;
  int64_t blocks_per_slab_;
  std::mutex mutex_;
  std::vector<Buffer> slabs_;
  std::vector<std::byte*> free_;
};

}  // namespace mx
