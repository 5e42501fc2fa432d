#include "base/folder.h"

#include <format>

#include "base/error.h"

namespace mx {
namespace {

class DiskFolder : public Folder {
 public:
  explicit DiskFolder(const Path& path) : Folder(path.string()) {}

  bool Has(std::string_view file) const override { return Exists(Within(name(), file)); }
  std::shared_ptr<const File> Open(std::string_view file) const override {
    return std::make_shared<const File>(Within(name(), file));
  }
};

}  // namespace

Json Folder::ReadJsonIfPresent(std::string_view file) const {
  return Has(file) ? Json::Read(*Open(file)) : Json::Null(std::format("{}/{}", name_, file));
}

std::shared_ptr<const Folder> OpenDiskFolder(const Path& path) {
  return std::make_shared<DiskFolder>(path);
}

}  // namespace mx
