// What all backends agree on about the form of weights and activations.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "backends/encoding.h"
#include "backends/types.h"
#include "base/arithmetic.h"

namespace mx {

// Blocks that are about as small as was asked for are kept: rounding twice only adds error.
constexpr Layout LayoutFor(DType stored, WeightFormat format) {
  const bool kept =
      format == WeightFormat::kStored ||
      (HasBlocks(stored) && (format == WeightFormat::kQ8 || InfoOf(stored).scheme.bits <= 4));
  if (kept) return static_cast<Layout>(stored);
  return format == WeightFormat::kQ8 ? Layout::kQ8 : Layout::kQ4;
}

constexpr std::string_view LayoutName(Layout layout) {
  if (FormOf(layout) != InputForm::kMixed) return InfoOf(TypeOf(layout)).name;
  return layout == Layout::kQ8 ? "q8" : "q4";
}

// Of one value, less its share of the scales.
constexpr int64_t ValueBits(Layout layout) {
  if (FormOf(layout) == InputForm::kMixed) return layout == Layout::kQ8 ? 8 : 4;
  const DTypeInfo& info = InfoOf(TypeOf(layout));
  return info.values > 1 ? info.scheme.bits : 8 * info.bytes;
}

// For one row's blocks.
constexpr int64_t ScaleBytes(Layout layout, int64_t blocks) {
  if (FormOf(layout) == InputForm::kMixed) return blocks;
  return CeilDiv(blocks, kRunBlocks) * InfoOf(TypeOf(layout)).scheme.header_words() * 4;
}

// Rows of activations are padded with zeros to whole blocks. The extra block keeps the rows of a
// power-of-two width out of each other's cache sets.
constexpr int64_t RowStride(int64_t width) {
  const int64_t padded = RoundUp(width, kBlock);
  return padded % 256 == 0 ? padded + kBlock : padded;
}

// A matrix stored row after row, as a GPU reads it. A quantised one holds the very values and
// scales that the CPU computes with (see Quantized and Scheme): all the values, then all the
// scales, then for a mixed layout each row's base.
struct RowMajorLayout {
  static constexpr int kCodeShift = kScaleCodeShift;

  Layout layout = Layout::kF32;
  int64_t rows = 0;
  int64_t columns = 0;

  static constexpr RowMajorLayout Of(const MatrixSource& source, WeightFormat format) {
    return {LayoutFor(source.type, format), source.rows, source.columns};
  }
  bool operator==(const RowMajorLayout&) const = default;

  constexpr int64_t blocks() const { return CeilDiv(columns, kBlock); }
  constexpr int64_t row_bytes() const { return blocks() * ValueBits(layout) * kBlock / 8; }
  constexpr int64_t scale_bytes() const { return ScaleBytes(layout, blocks()); }
  constexpr int64_t scales_at() const { return rows * row_bytes(); }
  constexpr int64_t bases_at() const { return RoundUp(scales_at() + rows * scale_bytes(), 4); }
  constexpr int64_t bytes() const {
    return RoundUp(bases_at() + (FormOf(layout) == InputForm::kMixed ? 4 * rows : 0), 256);
  }
};

}  // namespace mx
