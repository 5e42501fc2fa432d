#pragma once

#include <span>

#include "backends/backend.h"
#include "backends/cuda/blas.h"
#include "backends/cuda/weights.h"

namespace mx::cuda {

// The products of prefill, by cuBLAS. Weights that it cannot read are unpacked a strip at a time:
// quantised ones to BF16, and F16 ones to F32, since activations may be beyond F16's range.
class ManyRows {
 public:
  ManyRows(Stream& stream, Blas& blas) : stream_(stream), blas_(blas) {}

  void Project(Rows in, std::span<const Projection> projections);
  // out[i] = block(in[rows[i]])
  void FeedForward(Rows in, std::span<const int32_t> rows, const DeviceWeights& block, Rows out);
  // out[i] = scale * table[tokens[i]]
  void Embed(const DeviceWeights& table, std::span<const int32_t> tokens, float scale, Rows out);

 private:
  // `count` rows in the form that `layout` takes. `rows` is on the device, or null for the first.
  const void* Convert(Rows in, const int32_t* rows, int64_t count, Layout layout);
  void Multiply(const void* in, const std::byte* weights, const RowMajorLayout& matrix, Rows out);

  Stream& stream_;
  Blas& blas_;
  Scratch converted_;
  Scratch unpacked_;
  Scratch hidden_;
};

}  // namespace mx::cuda
