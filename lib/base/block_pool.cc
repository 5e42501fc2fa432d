#include "base/block_pool.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/arithmetic.h"

namespace mx {
namespace {

constexpr int64_t kSlabBytes = 128 << 20;

}  // namespace

BlockPool::BlockPool(int64_t block_bytes)
    : block_bytes_(RoundUp(block_bytes, sysconf(_SC_PAGESIZE))),
      blocks_per_slab_(CeilDiv(kSlabBytes, block_bytes_)) {}

std::byte* BlockPool::Take() {
  const std::lock_guard lock(mutex_);
  if (free_.empty()) {
    free_.reserve((slabs_.size() + 1) * blocks_per_slab_);  // so that Give cannot fail
    const Buffer& slab = slabs_.emplace_back(blocks_per_slab_ * block_bytes_);
    for (int64_t i = blocks_per_slab_; i-- > 0;) free_.push_back(slab.data() + i * block_bytes_);
  }
  std::byte* block = free_.back();
  free_.pop_back();
  return block;
}

void BlockPool::Give(std::byte* block) noexcept {
  madvise(block, block_bytes_, MADV_DONTNEED);
  const std::lock_guard lock(mutex_);
  free_.push_back(block);
}

}  // namespace mx
