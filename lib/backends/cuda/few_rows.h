#pragma once

#include <span>

#include "backends/backend.h"
#include "backends/cuda/kernels/operands.h"
#include "backends/cuda/stream.h"
#include "backends/cuda/weights.h"

namespace mx::cuda {

// Up to this many rows, reading the weights again for each beats unpacking them for cuBLAS.
constexpr int64_t kFewRows = kMaxResidentRows;

// The products of decoding: kernels that stream the weights once and unpack them in registers.
class FewRows {
 public:
  explicit FewRows(Stream& stream) : stream_(stream) {}

  void Project(Rows in, std::span<const Projection> projections);
  // `jobs` is on the device, where the router may have written it.
  void FeedForward(Rows in, const BlockShape& shape, const RowJob* jobs, int64_t count, Rows out);
  // Row i goes through the matrix that lies `matrix_at` bytes into the weights of job i.
  void ProjectEach(Rows in, const RowMajorLayout& matrix, int64_t matrix_at, int64_t bias_at,
                   const RowJob* jobs, Rows out);

 private:
  Activations Prepare(Rows in, Layout layout);

  Stream& stream_;
  Scratch rounded_;
  Scratch notes_;
  Scratch hidden_;
};

}  // namespace mx::cuda
