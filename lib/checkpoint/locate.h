#pragma once

#include <memory>
#include <string_view>

#include "base/folder.h"

namespace mx {

// `name` itself if it exists; otherwise the snapshot of "org/name" or "org/name@revision" in the
// Hugging Face cache. Nothing is downloaded.
Path LocateModel(std::string_view name);

// The folder that LocateModel finds, or the one in a ZIP archive.
std::shared_ptr<const Folder> OpenModelFolder(std::string_view name);
std::shared_ptr<const Folder> OpenModelFolder(std::shared_ptr<const File> archive);

}  // namespace mx
