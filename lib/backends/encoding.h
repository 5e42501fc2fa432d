// How weights, activations and the KV cache are encoded on every backend. CUDA kernels include
// this, so it must stay plain C++20.
#pragma once

#include <cstdint>

#include "checkpoint/dtype.h"

namespace mx {

// A stored type as it is, with the value of its DType; or one of mx's two, which mix each block
// before rounding it. Columns are padded with zeros to whole blocks.
enum class Layout : uint8_t { kF32, kF16, kBF16, kQ8 = kDTypes.size(), kQ4 };

constexpr DType TypeOf(Layout layout) { return static_cast<DType>(layout); }

// In a row-major mixed layout, a scale's byte is a sign and a code. The code is added to the bits
// of the row's base, from this bit up.
constexpr int kScaleCodeShift = 19;

// What a layout is multiplied by: floats, or blocks of bytes that are mixed first or not.
enum class InputForm : uint8_t { kFloats, kMixed, kPlain };

constexpr InputForm FormOf(Layout layout) {
  if (layout >= Layout::kQ8) return InputForm::kMixed;
  return HasBlocks(TypeOf(layout)) ? InputForm::kPlain : InputForm::kFloats;
}

// A block of activations is rounded to these levels, with a scale whose sign makes its largest
// magnitude positive. They leave room in a byte for adding a weight of 4 bits (see PairedDot).
constexpr int kLowestInputLevel = -113;
constexpr int kHighestInputLevel = 127;
constexpr float kInputLevelRatio = float{kHighestInputLevel} / -kLowestInputLevel;

// Attention is split at multiples of this, so results cannot depend on how a prompt was chunked.
constexpr int64_t kPagePositions = 64;

// The values are those of mx_kv.
enum class KvType : int32_t { kF16 = 0, kF32 = 1, kQ8 = 2 };

// A q8 key or value is whole numbers up to this, times its own scale.
constexpr float kLargestKvLevel = 127;
// One with no greater magnitude is stored as zeros, since the inverse of its scale could overflow.
constexpr float kNegligibleKv = 1e-30F;

}  // namespace mx
