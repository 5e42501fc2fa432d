// What all backends agree on about the form of weights and activations.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "backends/types.h"
#include "base/arithmetic.h"

namespace mx {

// Columns are padded with zeros to whole blocks.
constexpr int64_t kBlock = 32;

enum class Layout : uint8_t { kF32, kF16, kBF16, kQ8, kQ4 };

constexpr Layout LayoutFor(DType stored, WeightFormat format) {
  if (format != WeightFormat::kStored) {
    return format == WeightFormat::kQ8 ? Layout::kQ8 : Layout::kQ4;
  }
  if (stored == DType::kF32) return Layout::kF32;
  return stored == DType::kF16 ? Layout::kF16 : Layout::kBF16;
}

constexpr bool IsQuantized(Layout layout) { return layout == Layout::kQ8 || layout == Layout::kQ4; }

// For one row.
constexpr int64_t BlockBytes(Layout layout) {
  constexpr std::array<int64_t, 5> kBytes = {128, 64, 64, 32 + 1, 16 + 1};
  return kBytes[static_cast<size_t>(layout)];
}

// Rows of activations are padded with zeros to whole blocks. The extra block keeps the rows of a
// power-of-two width out of each other's cache sets.
constexpr int64_t RowStride(int64_t width) {
  const int64_t padded = RoundUp(width, kBlock);
  return padded % 256 == 0 ? padded + kBlock : padded;
}

// A matrix stored row after row, as a GPU reads it. A quantised one holds the very values and
// scales that the CPU computes with (see Quantized): all the values, then a scale's byte for each
// block, then each row's base.
struct RowMajorLayout {
  // A scale's byte is a sign and a code, which is added to the base's bits from this bit up.
  static constexpr int kCodeShift = 19;

  Layout layout = Layout::kF32;
  int64_t rows = 0;
  int64_t columns = 0;

  static constexpr RowMajorLayout Of(const MatrixSource& source, WeightFormat format) {
    return {LayoutFor(source.type, format), source.rows, source.columns};
  }
  bool operator==(const RowMajorLayout&) const = default;

  constexpr int64_t blocks() const { return CeilDiv(columns, kBlock); }
  constexpr int64_t row_bytes() const {
    return blocks() * (BlockBytes(layout) - (IsQuantized(layout) ? 1 : 0));
  }
  constexpr int64_t codes_at() const { return rows * row_bytes(); }
  constexpr int64_t bases_at() const { return RoundUp(codes_at() + rows * blocks(), 4); }
  constexpr int64_t bytes() const {
    return RoundUp(IsQuantized(layout) ? bases_at() + 4 * rows : codes_at(), 256);
  }
};

}  // namespace mx
