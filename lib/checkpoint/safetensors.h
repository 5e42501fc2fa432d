#pragma once

#include <memory>

#include "base/file.h"
#include "checkpoint/tensor.h"

namespace mx {

// Reads one file's header, and checks that its tensors exactly fill the rest.
TensorIndex ReadSafetensorsHeader(std::shared_ptr<const File> file);

}  // namespace mx
