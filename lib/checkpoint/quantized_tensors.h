// AWQ, GPTQ, FP8 and MXFP4, which each keep a matrix as several tensors.
#pragma once

#include "base/json.h"
#include "checkpoint/tensor.h"

namespace mx {

// Refuses a `quantization_config` that mx does not read. An absent one is fine.
void CheckQuantization(const Json& scheme);

// Replaces each such group with one tensor of a block type, which is converted as it is read.
// Values stay exact where a block type can hold them, and are rounded to Q8_0 where none can.
void JoinQuantizedTensors(const Json& scheme, TensorIndex& tensors);

}  // namespace mx
