#pragma once

#include <cstddef>
#include <cstdint>

#include "base/arithmetic.h"
#include "checkpoint/dtype.h"

namespace mx {

// Where a row of blocks lies in the common form. Strides are in words, from one run to the next.
struct SplitRow {
  uint32_t* headers;
  int64_t header_stride;
  uint32_t* levels;
  int64_t level_stride;

  // Each run's header just before its levels.
  static SplitRow Interleaved(const Scheme& scheme, uint32_t* words) {
    const int64_t stride = scheme.header_words() + kRunBlocks * scheme.bits;
    return {words, stride, words + scheme.header_words(), stride};
  }
};

// The last run has a whole header, but only the blocks that the row has.
constexpr int64_t SplitWords(const Scheme& scheme, int64_t columns) {
  return CeilDiv(columns, kBlock * kRunBlocks) * scheme.header_words() +
         columns / kBlock * scheme.bits;
}

void SplitBlocks(DType type, const std::byte* stored, int64_t columns, const SplitRow& out);
void WidenSplitRow(const Scheme& scheme, const SplitRow& row, int64_t columns, float* out);

// Any type.
void WidenValues(DType type, const std::byte* stored, int64_t count, float* out);

float WidenF16(uint16_t bits);

}  // namespace mx
