// How the CPU kernels want weights and activations laid out.
//
// A matrix is cut into panels of as many rows as a vector has floats, and a panel's rows are
// interleaved. Each lane of a vector then belongs to one output, which it sums alone and in column
// order. That needs no horizontal sums, and gives the same bits however the work is split.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "backends/types.h"
#include "base/arithmetic.h"

namespace mx::cpu {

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

// See Quantized for what a quantised row holds besides its blocks.
constexpr int64_t RowBytes(Layout layout, int64_t columns) {
  const int64_t bytes = CeilDiv(columns, kBlock) * BlockBytes(layout);
  return IsQuantized(layout) ? 4 + RoundUp(bytes, 4) : bytes;
}

// Floats in a vector of the instruction set in use.
int64_t PanelRows();

// A view of packed weights.
struct PackedMatrix {
  std::byte* data = nullptr;
  Layout layout = Layout::kF32;
  int64_t rows = 0;
  int64_t columns = 0;

  static PackedMatrix ShapeOf(const MatrixSource& source, WeightFormat format) {
    return {nullptr, LayoutFor(source.type, format), source.rows, source.columns};
  }

  int64_t row_bytes() const { return RowBytes(layout, columns); }
  int64_t bytes() const { return RoundUp(RoundUp(rows, PanelRows()) * row_bytes(), 64); }
};

// A block of activations, mixed and rounded for use with quantised weights.
struct ActivationBlock {
  std::array<int8_t, kBlock> values;
  float scale;
  // -8 times the sum of the values, which repays the 8 that makes 4-bit weights unsigned.
  int32_t offset;
};

// Rows of activations are padded with zeros to whole blocks. The extra block keeps the rows of a
// power-of-two width out of each other's cache sets.
constexpr int64_t RowStride(int64_t width) {
  const int64_t padded = RoundUp(width, kBlock);
  return padded % 256 == 0 ? padded + kBlock : padded;
}

}  // namespace mx::cpu
