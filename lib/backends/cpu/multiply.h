#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "backends/cpu/layout.h"

namespace mx::cpu {

// out[i][r] = the sum over c of weights[r][c] * inputs[i][c], for every row r of some panels.
struct Product {
  Layout layout = Layout::kF32;
  const std::byte* weights = nullptr;
  int64_t panels = 0;
  int64_t columns = 0;
  // Bytes to the next panel and, in a floating-point layout, to the next column.
  int64_t panel_stride = 0;
  int64_t column_stride = 0;
  // Each points to a row in the layout's InputForm.
  std::span<const void* const> inputs;
  float* out = nullptr;
  int64_t out_stride = 0;
  // Go on from the sums in `out`.
  bool accumulate = false;
  // The panels lie end to end, so what follows each is worth prefetching.
  bool contiguous = false;
  // Otherwise, what to prefetch meanwhile.
  std::span<const std::byte> upcoming = {};
};

void Multiply(const Product& product);
// The weights are signed bytes instead, placed as in a floating-point layout.
void MultiplyBytes(const Product& product);

// Rows [first, last) of a matrix, where `first` starts a block. out[i][0] belongs to row `first`,
// and the last panel is written whole.
void Multiply(const PackedMatrix& matrix, int64_t first, int64_t last,
              std::span<const void* const> inputs, float* out, int64_t out_stride);

// The same bits for one input and a floating-point layout, reading only the listed columns. The
// input must be zero in all others.
void MultiplySparse(const PackedMatrix& matrix, int64_t first, int64_t last, const float* input,
                    std::span<const int32_t> columns, float* out);

}  // namespace mx::cpu
