// Tensors that are stored in one form and read in another.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "checkpoint/tensor.h"

namespace mx {

// For a tensor whose units, such as rows, convert one by one.
using ConvertUnits = std::function<void(int64_t first, int64_t count, std::byte* out)>;
// If there are `samples`, a sample comes from them and converts nothing.
std::shared_ptr<const ByteSource> ConvertedInUnits(int64_t unit_bytes, ConvertUnits convert,
                                                   std::vector<MatrixSource> samples = {});

// For one where any few rows may be spread over all that is stored. It is converted at the first
// read, and held until all its `bytes` have been read. `sample` is a few of the stored bytes.
std::shared_ptr<const ByteSource> ConvertedWhole(int64_t bytes,
                                                 std::function<void(std::byte* out)> convert,
                                                 MatrixSource sample);

// These leave a matrix that has no file without one.

// Rotary embedding turns pairs of a head's last `turned` rows: in transformers, row p and the one
// half of them later; in Mistral's and GGUF's files, rows 2p and 2p + 1.
enum class Pairing : uint8_t { kHalves, kNeighbours };
// `matrix` must be in the other one.
MatrixSource WithPairing(Pairing wanted, const MatrixSource& matrix, int64_t head_size,
                         int64_t turned);

MatrixSource EveryOtherRow(const MatrixSource& matrix, int64_t first);

// Its rows are every `step`th column from `first` on. Blocks are rounded anew, as finely as can be.
MatrixSource Transposed(const MatrixSource& matrix, int64_t first = 0, int64_t step = 1);

constexpr DType FinestBlocks(int64_t columns) {
  return columns % kBlock == 0 ? DType::kQ8Zero : DType::kF32;
}

}  // namespace mx
