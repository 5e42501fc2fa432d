#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "base/memory.h"
#include "base/pinned.h"

namespace mx {

using Path = std::filesystem::path;

// Use this for a folder that may end in a slash: libstdc++'s own operator/ then corrupts the path
// if it runs out of memory.
Path Within(const Path& folder, std::string_view name);

// Bytes that any thread can read by offset.
class ByteSource : Pinned {
 public:
  virtual ~ByteSource() = default;
  virtual void ReadAt(int64_t offset, std::span<std::byte> out) const = 0;
  // Bytes that tell this source from another, and are cheap to get.
  virtual void Sample(int64_t offset, std::span<std::byte> out) const { ReadAt(offset, out); }
  // Reads into `staging`, past the OS's cache where that can be done, and returns where they are.
  virtual const std::byte* ReadUncached(int64_t offset, int64_t size, Buffer& staging) const;
};

class MemorySource final : public ByteSource {
 public:
  explicit MemorySource(std::span<const std::byte> bytes) : bytes_(bytes.begin(), bytes.end()) {}
  void ReadAt(int64_t offset, std::span<std::byte> out) const override;

 private:
  std::vector<std::byte> bytes_;
};

// A regular file or a part of one, held open. It is never mapped: a mapped file that shrinks raises
// a signal.
class File final : public ByteSource {
 public:
  explicit File(const Path& path);
  // The whole file behind a descriptor, which stays the caller's.
  explicit File(int descriptor);
  File(const File& whole, int64_t offset, int64_t size, std::string name);

  const std::string& name() const { return name_; }
  int64_t size() const { return size_; }

  // Fails if the file has been written to since it was opened.
  void ReadAt(int64_t offset, std::span<std::byte> out) const override;
  const std::byte* ReadUncached(int64_t offset, int64_t size, Buffer& staging) const override;
  std::string ReadAll(int64_t max_bytes) const;
  bool StartsWith(std::string_view bytes) const;

 private:
  struct Descriptor;

  void Adopt(FunctionRef<int()> open_descriptor);
  void ReadAtLeast(int descriptor, int64_t position, std::span<std::byte> out,
                   int64_t needed) const;

  std::string name_;
  std::shared_ptr<const Descriptor> descriptor_;
  int64_t start_ = 0;
  int64_t size_ = 0;
};

std::string ReadFile(const Path& path, int64_t max_bytes);

// Readers see the old contents or the new, even if the process dies meanwhile.
using AppendBytes = FunctionRef<void(std::string_view)>;
void WriteFileAtomically(const Path& path, FunctionRef<void(AppendBytes)> write);
void WriteFileAtomically(const Path& path, std::string_view contents);

// True for a broken link too, so that opening it reports the fault.
bool Exists(const Path& path);
bool IsFolder(const Path& path);
bool IsSameFile(const Path& one, const Path& other);
// Empty if it cannot be listed.
std::vector<std::string> ListFolder(const Path& path);

}  // namespace mx
