#pragma once

#include <memory>
#include <string_view>

#include "checkpoint/checkpoint.h"

namespace mx {

// `name` itself if it exists; otherwise the snapshot of "org/name" or "org/name@revision" in the
// Hugging Face cache. Nothing is downloaded.
Path LocateModel(std::string_view name);

// What LocateModel finds: a GGUF file, a folder, or a ZIP archive of one. A folder with no config
// stands for its GGUF file, if it has just one.
Checkpoint OpenCheckpoint(std::string_view name);
Checkpoint OpenCheckpoint(const std::shared_ptr<const File>& file);

// Empty if it has none.
Path OnlyGgufIn(const Path& folder);

}  // namespace mx
