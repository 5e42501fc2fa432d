// AWQ and GPTQ: integers packed into 32-bit words, with a scale and a zero for each group of
// inputs.
#pragma once

#include <cstdint>

#include "base/json.h"
#include "checkpoint/tensor_group.h"

namespace mx {

struct PackedIntegers {
  // Refuses the variants that are laid out differently.
  explicit PackedIntegers(const Json& scheme);

  // Makes ".weight" of ".qweight" and its companions.
  void Join(TensorGroup& group) const;

  bool is_awq;
  int bits;
  // Zero if all inputs are one group.
  int64_t group_size;
  // What a stored zero lacks.
  uint32_t zero_offset = 0;
};

}  // namespace mx
