#include "base/zip_folder.h"

#include <algorithm>
#include <cerrno>
#include <exception>
#include <format>
#include <map>
#include <new>
#include <utility>
#include <vector>

#include <contrib/minizip/unzip.h>

#include "base/error.h"

namespace mx {
namespace {

constexpr uint64_t kMaxMembers = 1 << 20;
constexpr size_t kMaxNameBytes = 1024;

// A file as minizip reads it: through a cursor, and mostly a byte at a time.
class Cursor : Pinned {
 public:
  explicit Cursor(const File& file) : file_(file) {}

  zlib_filefunc64_def Callbacks() {
    return {.zopen64_file = [](void* self, const void*, int) { return self; },
            .zread_file = [](void* self, void*, void* out,
                             uLong size) { return Of(self).Read(out, size); },
            .zwrite_file = nullptr,
            .ztell64_file = [](void* self, void*) { return Of(self).position_; },
            .zseek64_file = [](void* self, void*, ZPOS64_T offset,
                               int origin) { return Of(self).Seek(offset, origin); },
            .zclose_file = [](void*, void*) { return 0; },
            .zerror_file = [](void*, void*) { return 1; },
            .opaque = this};
  }

  // Exceptions cannot pass through minizip.
  void ThrowIfReadFailed() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  static Cursor& Of(void* self) { return *static_cast<Cursor*>(self); }

  long Seek(ZPOS64_T offset, int origin) {
    if (origin == ZLIB_FILEFUNC_SEEK_CUR) offset += position_;
    if (origin == ZLIB_FILEFUNC_SEEK_END) offset += file_.size();
    if (std::cmp_greater(offset, file_.size())) return -1;
    position_ = offset;
    return 0;
  }

  uLong Read(void* out, uLong size) noexcept {
    constexpr ZPOS64_T kWindowBytes = 4096;
    const ZPOS64_T left = file_.size() - position_;
    if (size > left) return 0;
    try {
      if (position_ < window_start_ || position_ + size > window_start_ + window_.size()) {
        std::vector<std::byte> window(std::clamp<ZPOS64_T>(kWindowBytes, size, left));
        file_.ReadAt(static_cast<int64_t>(position_), window);
        window_ = std::move(window);
        window_start_ = position_;
      }
    } catch (...) {
      failure_ = std::current_exception();
      return 0;
    }
    std::copy_n(window_.data() + (position_ - window_start_), size, static_cast<std::byte*>(out));
    position_ += size;
    return size;
  }

  const File& file_;
  ZPOS64_T position_ = 0;
  ZPOS64_T window_start_ = 0;
  std::vector<std::byte> window_;
  std::exception_ptr failure_;
};

struct Member {
  int64_t offset = 0;
  int64_t size = 0;
  // Neither compressed nor encrypted.
  bool plain = false;
};
using Members = std::map<std::string, Member, std::less<>>;

// minizip does not look for it in a ZIP64 archive, and so would take one that has lost its tail.
bool HasEndRecord(const File& archive) {
  constexpr int64_t kRecordBytes = 22;
  const int64_t bytes = std::min(archive.size(), kRecordBytes + UINT16_MAX);
  const std::string tail =
      File(archive, archive.size() - bytes, bytes, archive.name()).ReadAll(bytes);
  return bytes >= kRecordBytes && tail.rfind("PK\5\6", bytes - kRecordBytes) != std::string::npos;
}

Members ListMembers(const File& archive) {
  Cursor cursor(archive);
  errno = 0;  // nothing else tells of a failed allocation in minizip
  const auto check = [&](bool sound) {
    cursor.ThrowIfReadFailed();
    if (sound) return;
    if (errno == ENOMEM) throw std::bad_alloc();
    Fail(Code::kBadFile,
         "{} is cut short or damaged: its ZIP directory cannot be read; download it again",
         archive.name());
  };
  zlib_filefunc64_def callbacks = cursor.Callbacks();
  const std::unique_ptr<void, int (*)(unzFile)> zip(unzOpen2_64("", &callbacks), unzClose);
  unz_global_info64 whole{};
  check(zip && HasEndRecord(archive) && unzGetGlobalInfo64(zip.get(), &whole) == UNZ_OK);
  if (whole.number_entry > kMaxMembers) {
    Fail(Code::kBadFile, "{} has more members than the limit of {}", archive.name(), kMaxMembers);
  }

  Members members;
  for (uint64_t index = 0; index < whole.number_entry; ++index) {
    check((index == 0 ? unzGoToFirstFile : unzGoToNextFile)(zip.get()) == UNZ_OK);
    unz_file_info64 info{};
    std::string name(kMaxNameBytes, '\0');
    check(unzGetCurrentFileInfo64(zip.get(), &info, name.data(), name.size(), nullptr, 0, nullptr,
                                  0) == UNZ_OK &&
          info.size_filename <= kMaxNameBytes);
    name.resize(info.size_filename);
    if (name.ends_with('/') || name.starts_with("__MACOSX/")) continue;

    Member& member = members[name] = {.plain = info.compression_method == 0 && info.flag % 2 == 0};
    if (!member.plain) continue;
    check(unzOpenCurrentFile2(zip.get(), nullptr, nullptr, /*raw=*/1) == UNZ_OK);
    const ZPOS64_T offset = unzGetCurrentFileZStreamPos64(zip.get());
    check(std::cmp_less_equal(offset, archive.size()) &&
          info.compressed_size <= archive.size() - offset);
    member.offset = static_cast<int64_t>(offset);
    member.size = static_cast<int64_t>(info.compressed_size);
  }
  return members;
}

// With its slash; empty if there is none.
std::string SharedTopFolder(const Members& members) {
  if (members.empty()) return {};
  const std::string& first = members.begin()->first;
  const std::string top = first.substr(0, first.find('/') + 1);
  return members.rbegin()->first.starts_with(top) ? top : std::string();
}

class ZipFolder : public Folder {
 public:
  explicit ZipFolder(std::shared_ptr<const File> archive)
      : Folder(archive->name()),
        archive_(std::move(archive)),
        members_(ListMembers(*archive_)),
        top_(SharedTopFolder(members_)) {}

  bool Has(std::string_view file) const override {
    return members_.contains(std::format("{}{}", top_, file));
  }

  std::shared_ptr<const File> Open(std::string_view file) const override {
    const auto found = members_.find(std::format("{}{}", top_, file));
    if (found == members_.end()) Fail(Code::kNotFound, "{} has no member {}", name(), file);
    const Member& member = found->second;
    if (!member.plain) {
      Fail(Code::kUnsupported,
           "{}: {} is compressed or encrypted; mx reads members in place, so make the archive with "
           "`zip -0`",
           name(), file);
    }
    return std::make_shared<const File>(*archive_, member.offset, member.size,
                                        std::format("{}/{}", name(), file));
  }

 private:
  std::shared_ptr<const File> archive_;
  Members members_;
  std::string top_;
};

}  // namespace

bool StartsLikeZip(const File& file) { return file.StartsWith("PK\3\4"); }

std::shared_ptr<const Folder> OpenZipFolder(std::shared_ptr<const File> archive) {
  return std::make_shared<ZipFolder>(std::move(archive));
}

}  // namespace mx
