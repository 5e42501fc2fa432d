// The kernels that need no matrix, and their arguments.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/choice.h"
#include "backends/cuda/kernels/kernel.h"
#include "backends/cuda/kernels/operands.h"
#include "backends/rows.h"

namespace mx::cuda {

constexpr int kMaxNormWarps = 16;

struct Norming {
  Heads in;
  const float* weight;
  double epsilon;
  int64_t centers;
  Heads out;
};

struct Adding {
  Rows in;
  double scale;
  Rows gates;
  Rows total;
};

struct Shifting {
  const float* bias;
  double limit;
  Rows rows;
};

struct Scaling {
  Heads in;
  double scale;
  Heads out;
};

struct Copying {
  Rows in;
  const int32_t* from;
  const int32_t* to;
  Rows out;
};

struct Choosing {
  Rows logits;
  const float* bias;
  const float* choice_bias;
  int64_t normalizes;
  int64_t sigmoid;
  int64_t groups;
  int64_t kept_groups;
  int64_t per_row;
  Choice* choices;
  float* probabilities;
  const std::byte* const* experts;
  RowJob* jobs;
};

struct Combining {
  Rows outputs;
  const Choice* choices;
  int64_t per_row;
  double scale;
  Rows total;
};

Kernel<Norming> GetNormKernel();
Kernel<Adding> GetAddKernel();
Kernel<Shifting> GetShiftKernel();
Kernel<Scaling> GetScaleKernel();
Kernel<Copying> GetCopyKernel();
Kernel<Choosing> GetRouteKernel();
Kernel<Combining> GetCombineKernel();

}  // namespace mx::cuda
