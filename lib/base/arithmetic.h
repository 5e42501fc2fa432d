#pragma once

#include <cstdint>

#include "base/error.h"

namespace mx {

constexpr int64_t CeilDiv(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr int64_t RoundUp(int64_t value, int64_t multiple) {
  return CeilDiv(value, multiple) * multiple;
}

// For sizes that come from a file.
inline int64_t CheckedProduct(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) {
    Fail(Code::kBadFile, "the size {} x {} overflows 64 bits", a, b);
  }
  return product;
}

}  // namespace mx
