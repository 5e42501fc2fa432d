#pragma once

#include <memory>

#include "base/file.h"
#include "checkpoint/tensor.h"

namespace mx {

// Lists the tensors of a file that torch.save wrote, and checks that each lies within its storage.
TensorIndex ReadTorchArchive(std::shared_ptr<const File> file);

}  // namespace mx
