#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "checkpoint/dtype.h"

namespace mx {

// Writes `count` finite values as a floating-point type, Q4_0, Q5_0, Q8_0, Q4_K, Q5_K or Q6_K.
void RoundValues(DType type, const float* values, int64_t count, std::byte* out);

bool AllFinite(std::span<const float> values);

uint16_t NarrowF16(float value);

}  // namespace mx
