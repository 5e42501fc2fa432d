#include "base/memory.h"

#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <format>
#include <new>

#include "base/error.h"
#include "base/system.h"

namespace mx {
namespace {

constexpr int64_t kMapFromBytes = 128 << 10;
constexpr std::align_val_t kAlignment{64};

}  // namespace

Buffer::Buffer(int64_t bytes) {
  void* memory = nullptr;
  if (bytes < kMapFromBytes) {
    memory = operator new(bytes, kAlignment);
    std::memset(memory, 0, bytes);
  } else {
    memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) Fail(Code::kOutOfMemory, "cannot allocate {}", FormatBytes(bytes));
    madvise(memory, bytes, MADV_HUGEPAGE);
  }
  memory_ = {static_cast<std::byte*>(memory), Release{bytes}};
}

void Buffer::Release::operator()(std::byte* memory) const {
  if (bytes < kMapFromBytes) {
    operator delete(memory, kAlignment);
  } else {
    munmap(memory, bytes);
  }
}

void Buffer::PreferNode(int node) const {
  if (node < 0 || size() < kMapFromBytes) return;
  std::array<uint64_t, 16> nodes{};
  nodes.at(node / 64) = uint64_t{1} << (node % 64);
  // Only a hint: containers often forbid the call.
  syscall(SYS_mbind, data(), size(), MPOL_PREFERRED, nodes.data(), nodes.size() * 64, 0);
}

int64_t MemoryBudget::SpareInLimit() const {
  constexpr int64_t kUncounted = 48 << 20;
  return limit_ > 0 ? limit_ - used_ - std::min(limit_ / 16, kUncounted) : INT64_MAX;
}

int64_t MemoryBudget::Spare() const {
  constexpr int64_t kForOthers = 1 << 30;
  return std::min(AvailableMemory() - std::min(TotalMemory() / 16, kForOthers), SpareInLimit());
}

void MemoryBudget::Check(int64_t bytes, std::string_view purpose) const {
  const auto require = [&](int64_t free, std::string_view what) {
    if (bytes > free) free += lesser_cache_.idle_bytes() + cache_.idle_bytes();
    if (bytes <= free) return;
    Fail(Code::kOutOfMemory, "{} needs {}, but only {} of {}", purpose, FormatBytes(bytes),
         FormatBytes(free), what);
  };
  if (limit_ > 0 && bytes > limit_ - used_)
    require(limit_ - used_, std::format("the memory limit of {} is free", FormatBytes(limit_)));
  if (bytes >= kMapFromBytes) require(AvailableMemory(), "memory is available");
}

void MemoryBudget::Reclaim(const Cache& cache, int64_t wanted_use) const {
  while (used_ > wanted_use && cache.shrink()) {
  }
}

MemoryBudget::Lease MemoryBudget::Take(int64_t bytes, std::string_view purpose) {
  while (true) {  // another thread may come in between
    Check(bytes, purpose);
    // Asking the OS is too slow for small needs.
    if (const int64_t spare = bytes >= kMapFromBytes ? Spare() : SpareInLimit(); bytes > spare) {
      const int64_t wanted_use = used_ - (bytes - spare);
      Reclaim(lesser_cache_, wanted_use);
      Reclaim(cache_, wanted_use);
    }
    if (Lease lease = TakeWithinLimit(bytes)) return lease;
  }
}

MemoryBudget::Lease MemoryBudget::TakeIfSpare(int64_t bytes) {
  if (const int64_t lacking = bytes - Spare(); lacking > 0) {
    const int64_t kept = (limit_ > 0 ? limit_ : TotalMemory()) / 16;
    if (lesser_cache_.idle_bytes() - kept < lacking) return nullptr;
    Reclaim(lesser_cache_, used_ - lacking);
  }
  return TakeWithinLimit(bytes);
}

MemoryBudget::Lease MemoryBudget::TakeWithinLimit(int64_t bytes) {
  int64_t used = used_;
  do {
    if (limit_ > 0 && bytes > limit_ - used) return nullptr;
  } while (!used_.compare_exchange_weak(used, used + bytes));
  return {this, [this, bytes](void*) { used_ -= bytes; }};
}

std::string FormatBytes(int64_t bytes) {
  constexpr std::array kUnits = {"bytes", "KiB", "MiB", "GiB", "TiB"};
  auto amount = static_cast<double>(bytes);
  size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < kUnits.size(); ++unit) amount /= 1024;
  return std::format("{:g} {}", std::round(amount * 10) / 10, kUnits[unit]);
}

}  // namespace mx
