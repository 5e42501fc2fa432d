#pragma once

#include <cublas_v2.h>

#include "backends/cuda/stream.h"

namespace mx::cuda {

// out[i][r] = the sum over c of left[i][c] * right[r][c], or with `right_is_transposed` of
// left[i][c] * right[c][r]. All are row-major, and `out` is F32.
struct Gemm {
  struct Operand {
    const void* data = nullptr;
    int64_t stride = 0;
    // To the same operand of the next product in a batch.
    int64_t batch_stride = 0;
  };

  cudaDataType type = CUDA_R_32F;
  // Lets F32 operands be rounded to 11 bits, for the tensor cores.
  bool may_round = false;
  Operand left;
  Operand right;
  Operand out;
  int64_t out_rows = 0;
  int64_t out_columns = 0;
  int64_t depth = 0;
  int64_t batch = 1;
  bool right_is_transposed = false;
  bool accumulate = false;
};

class Blas : Pinned {
 public:
  explicit Blas(Stream& stream);

  void Run(const Gemm& gemm);

 private:
  static cublasStatus_t Destroy(cublasHandle_t handle);

  Stream& stream_;
  Owned<cublasHandle_t, Destroy> handle_;
};

}  // namespace mx::cuda
