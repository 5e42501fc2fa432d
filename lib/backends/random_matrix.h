#pragma once

#include <cstdint>

#include "checkpoint/tensor.h"

namespace mx {

// Gives `shape` bytes that are made up as they are read, the same for the same seed. A vector's
// values are near 1, and a matrix's keep its outputs about as large as its inputs.
MatrixSource RandomMatrix(MatrixSource shape, uint64_t seed);

}  // namespace mx
