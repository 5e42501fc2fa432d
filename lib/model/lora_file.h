#pragma once

#include "base/folder.h"
#include "checkpoint/tensor.h"
#include "model/spec.h"

namespace mx {

struct LoraFile {
  // What it adds to each tensor that it changes, in F32, under that tensor's name in transformers.
  TensorIndex changes;
  // PEFT saves these whole with an adapter that changes the head.
  MatrixSource embedding;
  MatrixSource head;
};

// Anything else that a PEFT adapter would do is refused.
LoraFile ReadLoraFile(const Folder& folder, const ModelSpec& spec);

}  // namespace mx
