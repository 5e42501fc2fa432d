#include <sys/mman.h>

#include <csignal>
#include <cstring>

#include "cuda/simulator/machine.h"

namespace mx::simulator {
namespace {

constexpr size_t kPageBytes = 4096;
// Addresses are never used again, so that a use after freeing shows.
constexpr size_t kAddressSpace = size_t{1} << 38;

// It ends at the end of its pages, but for alignment, and an unused page follows.
struct Allocation {
  std::byte* pages;
  size_t page_bytes;
  size_t bytes;
  int device;
  // For each stream, its last operation that did so, counted from 1.
  Progress writes;
  Progress reads;
  int protection = PROT_NONE;
};

std::byte* region = nullptr;
size_t region_used = 0;
std::map<const std::byte*, Allocation> allocations;  // by the end of their pages
thread_local const CUstream_st* accessor = nullptr;
std::vector<Allocation*> touched;
struct sigaction earlier_handler;

void CheckOrder(const Progress& earlier_uses) {
  const Progress& after = accessor->queue.front().after;
  for (const auto& [stream, operation] : earlier_uses) {
    if (stream == accessor->number || (after.contains(stream) && after.at(stream) >= operation))
      continue;
    Violation("two streams used the same memory in no set order");
  }
}

// The first fault on an allocation is taken for a read. If it was a write, a second follows.
void Touch(Allocation& allocation) {
  const bool writes = allocation.protection == PROT_READ;
  if (!writes) {
    if (allocation.device != accessor->device) Violation("a GPU used another's memory");
    touched.push_back(&allocation);
  }
  CheckOrder(writes ? allocation.reads : allocation.writes);
  (writes ? allocation.writes : allocation.reads)[accessor->number] = accessor->done + 1;
  allocation.protection = writes ? PROT_READ | PROT_WRITE : PROT_READ;
  mprotect(allocation.pages, allocation.page_bytes, allocation.protection);
}

void OnFault(int /*signal*/, siginfo_t* fault, void* /*context*/) {
  auto* address = static_cast<std::byte*>(fault->si_addr);
  if (!IsDeviceAddress(address)) return void(sigaction(SIGSEGV, &earlier_handler, nullptr));
  if (accessor != nullptr) {
    const auto found = allocations.upper_bound(address);
    if (found != allocations.end() && address >= found->second.pages) return Touch(found->second);
  }
  Violation(accessor != nullptr ? "a GPU used memory that is freed or past an allocation's end"
                                : "the host used device memory");
  mprotect(address - (address - region) % kPageBytes, kPageBytes, PROT_READ | PROT_WRITE);
}

void ReserveRegion() {
  region = static_cast<std::byte*>(
      mmap(nullptr, kAddressSpace, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  struct sigaction action{};
  action.sa_sigaction = OnFault;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGSEGV, &action, &earlier_handler);
}

}  // namespace

bool IsDeviceAddress(const void* address) {
  return region != nullptr && address >= region && address < region + kAddressSpace;
}

std::byte* AllocateDeviceMemory(size_t bytes) {
  if (region == nullptr) ReserveRegion();
  const size_t aligned = (bytes + 255) / 256 * 256;
  const size_t page_bytes = (aligned + kPageBytes - 1) / kPageBytes * kPageBytes;
  std::byte* pages = region + region_used;
  region_used += page_bytes + kPageBytes;
  // Fresh memory reads as NaN.
  mprotect(pages, page_bytes, PROT_READ | PROT_WRITE);
  std::memset(pages, 0xFF, page_bytes);
  mprotect(pages, page_bytes, PROT_NONE);
  allocations[pages + page_bytes] = {pages, page_bytes, aligned, CurrentDevice(), {}, {}};
  return pages + page_bytes - aligned;
}

void FreeDeviceMemory(void* memory) {
  const auto found = allocations.upper_bound(static_cast<std::byte*>(memory));
  if (found == allocations.end() || found->first - found->second.bytes != memory) {
    return Violation("cudaFree was given memory that is not allocated");
  }
  DrainDevice(found->second.device);
  madvise(found->second.pages, found->second.page_bytes, MADV_DONTNEED);
  allocations.erase(found);
}

int64_t UsedBytes(int device) {
  size_t used = 0;
  for (const auto& [end, allocation] : allocations) {
    if (allocation.device == device) used += allocation.bytes;
  }
  return static_cast<int64_t>(used);
}

void BeginAccess(const CUstream_st& stream) {
  accessor = &stream;
  std::atomic_signal_fence(std::memory_order_seq_cst);
}

void EndAccess() {
  std::atomic_signal_fence(std::memory_order_seq_cst);
  for (Allocation* allocation : touched) {
    mprotect(allocation->pages, allocation->page_bytes, allocation->protection = PROT_NONE);
  }
  touched.clear();
  accessor = nullptr;
}

}  // namespace mx::simulator
