#include "faults/injection.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <new>

namespace mx::test {
namespace {

std::atomic<bool> planted = false;
std::atomic<Fault> planted_kind;
std::atomic<bool> planted_lasts;
std::atomic<int64_t> calls_left;
std::atomic<int64_t> struck = 0;
thread_local bool sheltered = false;

std::atomic<int64_t> live_blocks = 0;
std::atomic<int64_t> live_mapped_bytes = 0;

void* Counted(void* block) {
  if (block != nullptr) ++live_blocks;
  return block;
}

bool FailsWith(Fault kind, int error_number) {
  if (!Strikes(kind)) return false;
  errno = error_number;
  return true;
}

bool MemoryFails() { return FailsWith(Fault::kAllocation, ENOMEM); }
bool FileFails() { return FailsWith(Fault::kFile, EIO); }

}  // namespace

void PlantFault(Fault kind, int64_t skipped, bool lasting) {
  sheltered = true;
  planted_kind = kind;
  planted_lasts = lasting;
  calls_left = skipped;
  planted = true;
}

void ClearFault() { planted = false; }

bool Strikes(Fault kind) {
  if (!planted || sheltered || kind != planted_kind) return false;
  const int64_t left = calls_left--;
  if (left > 0 || (left < 0 && !planted_lasts)) return false;
  ++struck;
  return true;
}

int64_t FaultsStruck() { return struck; }

Exposure::Exposure() { sheltered = false; }
Exposure::~Exposure() { sheltered = true; }

Holdings CurrentHoldings() {
  constexpr int kDescriptorsSeen = 32;
  Holdings holdings = {live_blocks, live_mapped_bytes};
  for (int i = 0; i < kDescriptorsSeen; ++i) holdings.descriptors += fcntl(i, F_GETFD) >= 0 ? 1 : 0;
  return holdings;
}

// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses): the linker's names
#define MX_WRAP(result, name, ...)              \
  extern "C" result __real_##name(__VA_ARGS__); \
  extern "C" result __wrap_##name(__VA_ARGS__)

MX_WRAP(void*, malloc, size_t size) {
  return MemoryFails() ? nullptr : Counted(__real_malloc(size));
}

MX_WRAP(void*, calloc, size_t count, size_t size) {
  return MemoryFails() ? nullptr : Counted(__real_calloc(count, size));
}

MX_WRAP(void*, realloc, void* block, size_t size) {
  if (block == nullptr) return __wrap_malloc(size);
  return MemoryFails() ? nullptr : __real_realloc(block, size);
}

MX_WRAP(void, free, void* block) {
  if (block != nullptr) --live_blocks;
  __real_free(block);
}

// The C library allocates its result, and the C++ runtime frees that.
MX_WRAP(char*, realpath, const char* path, char* out) {
  if (out != nullptr) return __real_realpath(path, out);
  return MemoryFails() ? nullptr : static_cast<char*>(Counted(__real_realpath(path, out)));
}

MX_WRAP(void*, mmap, void* near, size_t size, int access, int flags, int file, off_t offset) {
  if (MemoryFails()) return MAP_FAILED;
  // The regex compiler keeps its pages of code for later.
  if ((access & PROT_EXEC) == 0) live_mapped_bytes += static_cast<int64_t>(size);
  return __real_mmap(near, size, access, flags, file, offset);
}

MX_WRAP(int, munmap, void* start, size_t size) {
  live_mapped_bytes -= static_cast<int64_t>(size);
  return __real_munmap(start, size);
}

MX_WRAP(int, open, const char* path, int flags, mode_t mode) {
  return FileFails() ? -1 : __real_open(path, flags, mode);
}

MX_WRAP(int, fstat, int file, struct stat* status) {
  return FileFails() ? -1 : __real_fstat(file, status);
}

MX_WRAP(ssize_t, pread, int file, void* out, size_t size, off_t offset) {
  return FileFails() ? -1 : __real_pread(file, out, size, offset);
}

MX_WRAP(ssize_t, write, int file, const void* bytes, size_t size) {
  return FailsWith(Fault::kFile, ENOSPC) ? -1 : __real_write(file, bytes, size);
}

// Waiting for the disk would take most of a sweep's time.
MX_WRAP(int, fsync, int /*file*/) { return FileFails() ? -1 : 0; }

MX_WRAP(int, rename, const char* from, const char* to) {
  return FileFails() ? -1 : __real_rename(from, to);
}
// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses)

extern "C" [[gnu::visibility("default")]] int pthread_create(pthread_t* thread,
                                                             const pthread_attr_t* attributes,
                                                             void* (*body)(void*),
                                                             void* argument) noexcept {
  static const auto real =
      reinterpret_cast<decltype(&pthread_create)>(dlsym(RTLD_NEXT, "pthread_create"));
  return Strikes(Fault::kThreadStart) ? EAGAIN : real(thread, attributes, body, argument);
}

}  // namespace mx::test

void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept {
  return mx::test::__wrap_malloc(size);
}

void* operator new(size_t size) {
  if (void* block = operator new(size, std::nothrow)) return block;
  throw std::bad_alloc();
}

void* operator new(size_t size, std::align_val_t alignment) {
  void* block = nullptr;
  if (mx::test::MemoryFails() ||
      posix_memalign(&block, static_cast<size_t>(alignment), size) != 0) {
    throw std::bad_alloc();
  }
  return mx::test::Counted(block);
}

// The sanitizers bring their own of each form, so none can be left to call another.
void* operator new[](size_t size) { return operator new(size); }
void operator delete(void* block) noexcept { mx::test::__wrap_free(block); }
void operator delete(void* block, size_t /*size*/) noexcept { operator delete(block); }
void operator delete(void* block, std::align_val_t /*alignment*/) noexcept {
  operator delete(block);
}
void operator delete(void* block, size_t /*size*/, std::align_val_t /*alignment*/) noexcept {
  operator delete(block);
}
void operator delete[](void* block) noexcept { operator delete(block); }
void operator delete[](void* block, size_t /*size*/) noexcept { operator delete(block); }
