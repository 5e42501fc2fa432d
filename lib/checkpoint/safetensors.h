#pragma once

#include <map>
#include <string>

#include "base/file.h"
#include "checkpoint/tensor.h"

namespace mx {

using TensorIndex = std::map<std::string, StoredTensor, std::less<>>;

// Reads one file's header, and checks that its tensors exactly fill the rest.
TensorIndex ReadSafetensorsHeader(const Path& path);

// The type that safetensors calls `name`. `owner` is named if mx cannot read it.
DType ParseDType(std::string_view name, std::string_view owner);

}  // namespace mx
