// How the CPU kernels want weights and activations laid out.
//
// A matrix is cut into panels of as many rows as a vector has floats, and a panel's rows are
// interleaved. Each lane of a vector then belongs to one output, which it sums alone and in column
// order. That needs no horizontal sums, and gives the same bits however the work is split.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "backends/layout.h"

namespace mx::cpu {

// See Quantized for what a quantised row holds besides its blocks.
constexpr int64_t RowBytes(Layout layout, int64_t columns) {
  const int64_t blocks = CeilDiv(columns, kBlock);
  const int64_t bytes = blocks * ValueBits(layout) * kBlock / 8 + ScaleBytes(layout, blocks);
  return FormOf(layout) == InputForm::kMixed ? 4 + RoundUp(bytes, 4) : bytes;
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

// A block of activations, rounded for use with quantised weights.
struct ActivationBlock {
  std::array<int8_t, kBlock> values;
  float scale;
  // -8 times the sum of the values, which repays the 8 that makes 4-bit weights unsigned.
  int32_t offset;
  // Of the values times the scale, for weights that have a min to subtract.
  float sum;
  std::array<float, 2> half_sums;
  // What PairedDot starts from, without the offset and with it.
  std::array<int32_t, 2> pair_starts;
};

constexpr int64_t InputBlockBytes(InputForm form) {
  return form == InputForm::kFloats ? kBlock * sizeof(float) : sizeof(ActivationBlock);
}

// What PairedDot adds to the weights of a block's first and second halves.
constexpr int kFirstHalfBias = -kLowestInputLevel;
constexpr int kSecondHalfBias = INT8_MIN - kLowestInputLevel;

}  // namespace mx::cpu
