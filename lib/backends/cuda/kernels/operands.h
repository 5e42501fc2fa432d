// The operands of matrix products, as kernels take them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace mx::cuda {

// A matrix that lies `offset` bytes into some weights.
struct MatrixView {
  int64_t offset;
  int64_t rows;
  int64_t blocks;
  int64_t scales_at;
  int64_t scale_bytes;
  int64_t bases_at;
  // Of a checkpoint's own blocks.
  int32_t scales;
  int32_t zero;
  int64_t header_words;
  std::array<uint64_t, 2> codebook;
};

// Rows of floats or, for quantised weights, of rounded blocks.
struct Activations {
  // For one block: its scale, and the sum of each half's values.
  struct alignas(8) Note {
    float scale;
    int16_t first_sum;
    int16_t second_sum;
  };

  const void* values;
  const Note* notes;
  // In floats, or in blocks.
  int64_t stride;
};

// One row through one expert.
struct RowJob {
  const std::byte* expert;
  int32_t input_row;
  int32_t output_row;
};

}  // namespace mx::cuda
