#include "backends/cuda/blas.h"

#include <tuple>

#include "base/error.h"

namespace mx::cuda {
namespace {

#define MX_FIND(name)                  \
  reinterpret_cast<decltype(&::name)>( \
      FindNvidiaFunction(Concat("libcublas.so.", CUBLAS_VER_MAJOR).c_str(), #name))

struct CublasFunctions {
  decltype(&cublasCreate_v2) create = MX_FIND(cublasCreate_v2);
  decltype(&cublasDestroy_v2) destroy = MX_FIND(cublasDestroy_v2);
  decltype(&cublasSetStream_v2) set_stream = MX_FIND(cublasSetStream_v2);
  decltype(&cublasGemmStridedBatchedEx_64) multiply = MX_FIND(cublasGemmStridedBatchedEx_64);
  decltype(&cublasGetStatusString) describe = MX_FIND(cublasGetStatusString);
};

#undef MX_FIND

const CublasFunctions& Cublas() {
  static const CublasFunctions functions;
  return functions;
}

void CheckCublas(cublasStatus_t status, int device) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  Fail(status == CUBLAS_STATUS_ALLOC_FAILED ? Code::kOutOfMemory : Code::kDevice, NameOf(device),
       " failed in cuBLAS: ", Cublas().describe(status));
}

}  // namespace

Blas::Blas(Stream& stream) : stream_(stream) {
  const OnDevice current(stream.device());
  const cudaStream_t raw = stream.Flush();
  CheckCublas(Cublas().create(&handle_), stream.device());
  const cublasStatus_t status = Cublas().set_stream(handle_, raw);
  if (status != CUBLAS_STATUS_SUCCESS) Cublas().destroy(handle_);
  CheckCublas(status, stream.device());
}

Blas::~Blas() { Cublas().destroy(handle_); }

// cuBLAS is column-major, so it sees each matrix transposed, and computes out' = right x left'.
void Blas::Run(const Gemm& gemm) {
  const OnDevice current(stream_.device());
  stream_.Flush();
  const float one = 1;
  const float kept = gemm.accumulate ? 1 : 0;
  const auto& [left, right, out] = std::tie(gemm.left, gemm.right, gemm.out);
  CheckCublas(
      Cublas().multiply(
          handle_, gemm.right_is_transposed ? CUBLAS_OP_N : CUBLAS_OP_T, CUBLAS_OP_N,
          gemm.out_columns, gemm.out_rows, gemm.depth, &one, right.data, gemm.type, right.stride,
          right.batch_stride, left.data, gemm.type, left.stride, left.batch_stride, &kept,
          const_cast<void*>(out.data), CUDA_R_32F, out.stride, out.batch_stride, gemm.batch,
          gemm.may_round ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
      stream_.device());
}

}  // namespace mx::cuda
