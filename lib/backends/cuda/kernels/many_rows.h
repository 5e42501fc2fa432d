// The kernels around cuBLAS's products, the embedding kernel, and their arguments.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cuda/kernels/kernel.h"
#include "backends/cuda/kernels/operands.h"
#include "backends/encoding.h"
#include "backends/rows.h"

namespace mx::cuda {

struct Converting {
  Rows in;
  const int32_t* rows;
  int64_t mixes;
  int64_t blocks;
  void* out;
};

struct Unpacking {
  const std::byte* weights;
  MatrixView matrix;
  int64_t first_row;
  void* out;
};

struct Embedding {
  const std::byte* weights;
  MatrixView table;
  const int32_t* tokens;
  double scale;
  Rows out;
};

struct Activating {
  Rows gate;
  Rows up;
  int64_t activation;
};

Kernel<Converting> GetConvertRowsKernel(bool to_bf16);
Kernel<Unpacking> GetUnpackRowsKernel(Layout layout);
Kernel<Embedding> GetEmbedRowsKernel(Layout layout);
Kernel<Activating> GetActivateRowsKernel();

}  // namespace mx::cuda
