#include "base/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <format>
#include <mutex>
#include <random>
#include <system_error>
#include <utility>

#include "base/arithmetic.h"
#include "base/error.h"

namespace mx {
namespace {

[[noreturn]] void FailWithErrno(std::string_view action, std::string_view name) {
  const int number = errno;
  Fail(number == ENOENT ? Code::kNotFound : Code::kIo, "cannot {} {}: {}", action, name,
       std::generic_category().message(number));
}

struct stat Status(int descriptor, std::string_view name) {
  struct stat status{};
  if (fstat(descriptor, &status) != 0) FailWithErrno("examine", name);
  return status;
}

int64_t ModifiedNs(const struct stat& status) {
  return status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec;
}

void WriteAll(int descriptor, std::string_view contents, std::string_view name) {
  while (!contents.empty()) {
    const ssize_t count = write(descriptor, contents.data(), contents.size());
    if (count < 0 && errno != EINTR) FailWithErrno("write", name);
    if (count > 0) contents.remove_prefix(count);
  }
}

}  // namespace

const std::byte* ByteSource::ReadUncached(int64_t offset, int64_t size, Buffer& staging) const {
  auto* bytes = staging.Reserve<std::byte>(size);
  ReadAt(offset, {bytes, static_cast<size_t>(size)});
  return bytes;
}

void MemorySource::ReadAt(int64_t offset, std::span<std::byte> out) const {
  std::copy_n(bytes_.begin() + offset, out.size(), out.begin());
}

struct File::Descriptor : mx::Pinned {
  ~Descriptor() {
    if (number >= 0) close(number);
    if (direct >= 0) close(direct);
  }

  // Negative on a file system that has no direct reads. The flag belongs to an open file, which may
  // be shared with the caller, so this takes a new one.
  int Direct() const {
    std::call_once(direct_tried, [&] {
      direct =
          open(std::format("/proc/self/fd/{}", number).c_str(), O_RDONLY | O_CLOEXEC | O_DIRECT);
    });
    return direct;
  }

  int number = -1;
  struct stat when_opened{};
  mutable std::once_flag direct_tried;
  mutable int direct = -1;
};

// O_NONBLOCK keeps a named pipe from hanging the open.
File::File(const Path& path) : name_(path.string()) {
  if (std::error_code ignored;
      Exists(path) && status(path, ignored).type() == std::filesystem::file_type::not_found) {
    Fail(Code::kNotFound, "{} is a link to {}, which is missing", name_,
         read_symlink(path, ignored).string());
  }
  Adopt([&] { return open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK); });
  if (StartsWith("version https://git-lfs")) {
    Fail(Code::kBadFile, "{} is a Git LFS pointer, not the file; run `git lfs pull`", name_);
  }
}

File::File(int descriptor) : name_(std::format("descriptor {}", descriptor)) {
  Adopt([&] { return fcntl(descriptor, F_DUPFD_CLOEXEC, 0); });
}

File::File(const File& whole, int64_t offset, int64_t size, std::string name)
    : name_(std::move(name)), descriptor_(whole.descriptor_), size_(size) {
  if (offset < 0 || size < 0 || size > whole.size_ - offset) {
    Fail(Code::kInvalidArgument, "{} bytes at offset {} are not within {}, which has {}", size,
         offset, whole.name_, whole.size_);
  }
  start_ = whole.start_ + offset;
}

void File::Adopt(FunctionRef<int()> open_descriptor) {
  const auto descriptor = std::make_shared<Descriptor>();
  descriptor->number = open_descriptor();
  if (descriptor->number < 0) FailWithErrno("open", name_);
  descriptor->when_opened = Status(descriptor->number, name_);
  if (!S_ISREG(descriptor->when_opened.st_mode)) {
    Fail(Code::kBadFile, "{} is not a regular file", name_);
  }
  size_ = descriptor->when_opened.st_size;
  descriptor_ = descriptor;
}

void File::ReadAt(int64_t offset, std::span<std::byte> out) const {
  ReadAtLeast(descriptor_->number, start_ + offset, out, std::ssize(out));
}

const std::byte* File::ReadUncached(int64_t offset, int64_t size, Buffer& staging) const {
  constexpr int64_t kSector = 4096;
  const int direct = descriptor_->Direct();
  if (direct < 0) return ByteSource::ReadUncached(offset, size, staging);
  const int64_t lead = (start_ + offset) % kSector;
  const int64_t whole = RoundUp(lead + size, kSector);
  auto* aligned = staging.Reserve<std::byte>(whole + kSector);
  aligned += -reinterpret_cast<uintptr_t>(aligned) % kSector;
  ReadAtLeast(direct, start_ + offset - lead, {aligned, static_cast<size_t>(whole)}, lead + size);
  if (lead % sizeof(float) == 0) return aligned + lead;
  // A safetensors header of any length can leave the numbers misaligned.
  std::copy(aligned + lead, aligned + lead + size, aligned);
  return aligned;
}

void File::ReadAtLeast(int descriptor, int64_t position, std::span<std::byte> out,
                       int64_t needed) const {
  for (int64_t done = 0; done < needed;) {
    const ssize_t count = pread(descriptor, out.data() + done, out.size() - done, position + done);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) FailWithErrno("read", name_);
    if (count == 0)
      Fail(Code::kIo, "{} ends early, before byte {}", name_, position + done - start_);
    done += count;
  }
  const struct stat now = Status(descriptor_->number, name_);
  const struct stat& then = descriptor_->when_opened;
  if (now.st_size != then.st_size || ModifiedNs(now) != ModifiedNs(then)) {
    Fail(Code::kIo, "{} has changed since it was opened", name_);
  }
}

std::string File::ReadAll(int64_t max_bytes) const {
  if (size_ > max_bytes) {
    Fail(Code::kBadFile, "{} has {} bytes; the limit is {}", name_, size_, max_bytes);
  }
  std::string contents(size_, '\0');
  ReadAt(0, std::as_writable_bytes(std::span(contents)));
  return contents;
}

bool File::StartsWith(std::string_view bytes) const {
  std::string start(std::min(std::ssize(bytes), size_), '\0');
  ReadAt(0, std::as_writable_bytes(std::span(start)));
  return start == bytes;
}

std::string ReadFile(const Path& path, int64_t max_bytes) { return File(path).ReadAll(max_bytes); }

void WriteFileAtomically(const Path& path, std::string_view contents) {
  WriteFileAtomically(path, [&](AppendBytes append) { append(contents); });
}

void WriteFileAtomically(const Path& path, FunctionRef<void(AppendBytes)> write) {
  // Renaming over a link or a device would replace it, so follow the first and refuse the second.
  const Path target = std::filesystem::weakly_canonical(path);
  struct stat old{};
  const bool replacing = stat(target.c_str(), &old) == 0;
  if (replacing && !S_ISREG(old.st_mode)) {
    Fail(Code::kIo, "cannot write {}: it is not a regular file", path.string());
  }
  const std::string draft = std::format("{}.{}.tmp", target.string(), std::random_device()());
  const int descriptor = open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0) FailWithErrno("write", path.string());
  try {
    write([&](std::string_view bytes) { WriteAll(descriptor, bytes, path.string()); });
    if ((replacing && fchmod(descriptor, old.st_mode & 0777) != 0) || fsync(descriptor) != 0 ||
        std::rename(draft.c_str(), target.c_str()) != 0) {
      FailWithErrno("write", path.string());
    }
  } catch (...) {
    close(descriptor);
    unlink(draft.c_str());
    throw;
  }
  close(descriptor);
}

Path Within(const Path& folder, std::string_view name) {
  return (folder.has_filename() ? folder : folder.parent_path()) / name;
}

bool Exists(const Path& path) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

// std::filesystem's iterator ends the process if it runs out of memory.
std::vector<std::string> ListFolder(const Path& path) {
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir(path.c_str()), closedir);
  std::vector<std::string> names;
  while (const dirent* entry = folder ? readdir(folder.get()) : nullptr) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  return names;
}

bool IsSameFile(const Path& one, const Path& other) {
  std::error_code ignored;
  return std::filesystem::equivalent(one, other, ignored);
}

bool IsFolder(const Path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

}  // namespace mx
