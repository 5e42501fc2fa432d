#include "base/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>

#include "base/error.h"

namespace mx {
namespace {

[[noreturn]] void FailWithErrno(std::string_view action, std::string_view name) {
  const int number = errno;
  Fail(number == ENOENT ? Code::kNotFound : Code::kIo, "cannot ", action, " ", name, ": ",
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

void RefuseLfsPointer(const File& file) {
  constexpr std::string_view kPointer = "version https://git-lfs";
  if (file.size() < std::ssize(kPointer)) return;
  std::string start(kPointer.size(), '\0');
  file.ReadAt(0, std::as_writable_bytes(std::span(start)));
  if (start == kPointer) {
    Fail(Code::kBadFile, file.name(), " is a Git LFS pointer, not the file; run `git lfs pull`");
  }
}

void WriteAll(int descriptor, std::string_view contents, std::string_view name) {
  while (!contents.empty()) {
    const ssize_t count = write(descriptor, contents.data(), contents.size());
    if (count < 0 && errno != EINTR) FailWithErrno("write", name);
    if (count > 0) contents.remove_prefix(count);
  }
}

}  // namespace

// O_NONBLOCK keeps a named pipe from hanging the open.
File::File(const Path& path)
    : name_(path.string()), descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) FailWithErrno("open", name_);
  try {
    const struct stat status = Status(descriptor_, name_);
    if (!S_ISREG(status.st_mode)) Fail(Code::kBadFile, name_, " is not a regular file");
    size_ = status.st_size;
    modified_ns_ = ModifiedNs(status);
    RefuseLfsPointer(*this);
  } catch (...) {
    close(descriptor_);
    throw;
  }
}

File::~File() { close(descriptor_); }

void File::ReadAt(int64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count = pread(descriptor_, out.data(), out.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) FailWithErrno("read", name_);
    if (count == 0) Fail(Code::kIo, name_, " ends early, before byte ", offset);
    out = out.subspan(count);
    offset += count;
  }
  const struct stat status = Status(descriptor_, name_);
  if (status.st_size != size_ || ModifiedNs(status) != modified_ns_) {
    Fail(Code::kIo, name_, " has changed since it was opened");
  }
}

std::string ReadFile(const Path& path, int64_t max_bytes) {
  const File file(path);
  if (file.size() > max_bytes) {
    Fail(Code::kBadFile, file.name(), " has ", file.size(), " bytes; the limit is ", max_bytes);
  }
  std::string contents(file.size(), '\0');
  file.ReadAt(0, std::as_writable_bytes(std::span(contents)));
  return contents;
}

void WriteFileAtomically(const Path& path, std::string_view contents) {
  // Renaming over a link or a device would replace it, so follow the first and refuse the second.
  const Path target = std::filesystem::weakly_canonical(path);
  struct stat old{};
  const bool replacing = stat(target.c_str(), &old) == 0;
  if (replacing && !S_ISREG(old.st_mode)) {
    Fail(Code::kIo, "cannot write ", path.string(), ": it is not a regular file");
  }
  const std::string draft = Concat(target.string(), ".", std::random_device()(), ".tmp");
  const int descriptor = open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0) FailWithErrno("write", path.string());
  try {
    WriteAll(descriptor, contents, path.string());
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

bool Exists(const Path& path) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

bool IsFolder(const Path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

}  // namespace mx
