#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "base/file.h"
#include "checkpoint/tensor.h"

namespace mx {

// Zero for a type that mx has no use for. Such a tensor is refused by name if the model asks for
// it.
int64_t ValueBytes(std::string_view type_name);

// Reads one file's header, and checks that its tensors exactly fill the rest.
TensorIndex ReadSafetensorsHeader(std::shared_ptr<const File> file);

}  // namespace mx
