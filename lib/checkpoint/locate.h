#pragma once

#include <string_view>

#include "base/file.h"

namespace mx {

// `name` itself if it exists; otherwise the snapshot of "org/name" or "org/name@revision" in the
// Hugging Face cache. Nothing is downloaded.
Path LocateModel(std::string_view name);

}  // namespace mx
