#include "backends/cuda/blas.h"

#include <format>
#include <tuple>

#include "base/error.h"

namespace mx::cuda {
namespace {

struct CublasFunctions {
  std::string file = std::format("libcublas.so.{}", CUBLAS_VER_MAJOR);
  decltype(&cublasCreate_v2) create = MX_FIND(file, cublasCreate_v2);
  decltype(&cublasDestroy_v2) destroy = MX_FIND(file, cublasDestroy_v2);
  decltype(&cublasSetStream_v2) set_stream = MX_FIND(file, cublasSetStream_v2);
  decltype(&cublasGemmStridedBatchedEx_64) multiply = MX_FIND(file, cublasGemmStridedBatchedEx_64);
  decltype(&cublasGetStatusString) describe = MX_FIND(file, cublasGetStatusString);
};

const CublasFunctions& Cublas() {
  static const CublasFunctions functions;
  return functions;
}

void CheckCublas(cublasStatus_t status, int device) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  Fail(status == CUBLAS_STATUS_ALLOC_FAILED ? Code::kOutOfMemory : Code::kDevice,
       "{} failed in cuBLAS: {}", NameOf(device), Cublas().describe(status));
}

}  // namespace

Blas::Blas(Stream& stream) : stream_(stream) {
  const OnDevice current(stream.device());
  cublasHandle_t handle = nullptr;
  CheckCublas(Cublas().create(&handle), stream.device());
  handle_ = {handle, {stream.device()}};
  CheckCublas(Cublas().set_stream(handle, stream.Flush()), stream.device());
}

cublasStatus_t Blas::Destroy(cublasHandle_t handle) { return Cublas().destroy(handle); }

// cuBLAS is column-major, so it sees each matrix transposed, and computes out' = right x left'.
void Blas::Run(const Gemm& gemm) {
  const OnDevice current(stream_.device());
  stream_.Flush();
  const float one = 1;
  const float kept = gemm.accumulate ? 1 : 0;
  const auto& [left, right, out] = std::tie(gemm.left, gemm.right, gemm.out);
  CheckCublas(
      Cublas().multiply(
          handle_.get(), gemm.right_is_transposed ? CUBLAS_OP_N : CUBLAS_OP_T, CUBLAS_OP_N,
          gemm.out_columns, gemm.out_rows, gemm.depth, &one, right.data, gemm.type, right.stride,
          right.batch_stride, left.data, gemm.type, left.stride, left.batch_stride, &kept,
          const_cast<void*>(out.data), CUDA_R_32F, out.stride, out.batch_stride, gemm.batch,
          gemm.may_round ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
      stream_.device());
}

}  // namespace mx::cuda
