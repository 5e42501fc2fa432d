#pragma once

#include <memory>

#include "base/folder.h"

namespace mx {

bool StartsLikeZip(const File& file);

// The members of an archive, less the top folder if they all share one. They are read in place, so
// one that is compressed is refused when it is opened.
std::shared_ptr<const Folder> OpenZipFolder(std::shared_ptr<const File> archive);

}  // namespace mx
