#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "base/pinned.h"

namespace mx {

using Path = std::filesystem::path;

// Bytes that any thread can read by offset.
class ByteSource : Pinned {
 public:
  virtual ~ByteSource() = default;
  virtual void ReadAt(int64_t offset, std::span<std::byte> out) const = 0;
};

// A regular file, held open. It is never mapped: a mapped file that shrinks raises a signal.
class File final : public ByteSource {
 public:
  explicit File(const Path& path);
  ~File() override;

  const std::string& name() const { return name_; }
  int64_t size() const { return size_; }

  // Fails if the file has been written to since it was opened.
  void ReadAt(int64_t offset, std::span<std::byte> out) const override;

 private:
  std::string name_;
  int descriptor_;
  int64_t size_ = 0;
  int64_t modified_ns_ = 0;
};

std::string ReadFile(const Path& path, int64_t max_bytes);

// Readers see the old contents or the new, even if the process dies meanwhile.
void WriteFileAtomically(const Path& path, std::string_view contents);

// True for a broken link too, so that opening it reports the fault.
bool Exists(const Path& path);
bool IsFolder(const Path& path);

}  // namespace mx
