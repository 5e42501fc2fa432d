#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/file.h"
#include "base/json.h"
#include "base/pinned.h"

namespace mx {

// Named files, on disk or in a ZIP archive. They stay readable after the folder is gone.
class Folder : Pinned {
 public:
  virtual ~Folder() = default;

  const std::string& name() const { return name_; }
  // True for a broken link too, so that opening it reports the fault.
  virtual bool Has(std::string_view file) const = 0;
  virtual std::shared_ptr<const File> Open(std::string_view file) const = 0;

  // An absent value if there is no such file.
  Json ReadJsonIfPresent(std::string_view file) const;

 protected:
  explicit Folder(std::string name) : name_(std::move(name)) {}

 private:
  std::string name_;
};

std::shared_ptr<const Folder> OpenDiskFolder(const Path& path);

}  // namespace mx
