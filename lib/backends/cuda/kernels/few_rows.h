// The kernels that multiply a few rows by packed weights, and their arguments.
#pragma once

#include <cstddef>
#include <cstdint>

#include <vector_types.h>

#include "backends/cuda/kernels/kernel.h"
#include "backends/cuda/kernels/operands.h"
#include "backends/encoding.h"
#include "backends/rows.h"

namespace mx::cuda {

constexpr int kWarps = 4;
constexpr int kBlockThreads = kWarps * kWarp;
constexpr int kMaxTargets = 3;

struct Quantizing {
  Rows in;
  uint4* values;
  Activations::Note* notes;
  int64_t blocks;
  int64_t mixes;
};

struct Projecting {
  struct Target {
    const std::byte* weights;
    MatrixView matrix;
    Rows out;
  };
  Activations in;
  Target targets[kMaxTargets];
};

struct Expanding {
  const RowJob* jobs;
  Activations in;
  MatrixView gate;
  MatrixView up;
  int64_t activation;
  int64_t biases_at;
  Rows hidden;
  // The width of `hidden`, rounded up to whole blocks.
  int64_t padded_width;
};

struct Contracting {
  const RowJob* jobs;
  Activations hidden;
  MatrixView down;
  int64_t bias_at;
  Rows out;
};

Kernel<Quantizing> GetQuantizeRowsKernel();
Kernel<Projecting> GetDecodeProjectKernel(Layout layout);
Kernel<Expanding> GetDecodeExpandKernel(Layout layout);
Kernel<Contracting> GetDecodeContractKernel(Layout layout);
Kernel<Contracting> GetAddOwnBiasKernel();

}  // namespace mx::cuda
