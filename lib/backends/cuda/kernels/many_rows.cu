#include "backends/cuda/kernels/many_rows.h"

#include <type_traits>

#include "backends/cuda/kernels/formats.cuh"

namespace mx::cuda {
namespace {

template <class Value>
__device__ void StoreBlock(const float (&values)[kBlock], void* rows, int64_t index) {
  struct alignas(16) Block {
    Value values[kBlock];
  } narrowed;
#pragma unroll
  for (int i = 0; i < kBlock; ++i) Narrow(values[i], narrowed.values[i]);
  static_cast<Block*>(rows)[index] = narrowed;
}

// In this and the next two kernels, a thread has one block of row blockIdx.x.
template <class Value>
__global__ void ConvertRows(Arguments<Converting> task) {
  const int64_t block = ItemInY();
  if (block >= task.blocks) return;
  const float* in =
      task.in[task.rows != nullptr ? task.rows[blockIdx.x] : blockIdx.x] + block * kBlock;
  float values[kBlock];
  LoadBlock(in, values);
  if (task.mixes != 0) Mix(values);
  StoreBlock<Value>(values, task.out, blockIdx.x * task.blocks + block);
}

template <class Format>
__global__ void UnpackRows(Arguments<Unpacking> task) {
  const int64_t block = ItemInY();
  if (block >= task.matrix.blocks) return;
  float values[kBlock];
  typename Format::Reader(task.weights, task.matrix, task.first_row + blockIdx.x)
      .UnpackBlock(block, values);
  using Value = std::conditional_t<Format::kForm != InputForm::kFloats, __nv_bfloat16, float>;
  StoreBlock<Value>(values, task.out, blockIdx.x * task.matrix.blocks + block);
}

template <class Format>
__global__ void EmbedRows(Arguments<Embedding> task) {
  const int64_t block = ItemInY();
  if (block >= task.table.blocks) return;
  float values[kBlock];
  typename Format::Reader(task.weights, task.table, task.tokens[blockIdx.x])
      .UnpackBlock(block, values);
  // Mixing is its own inverse, but for the 32 that packing divided by.
  if (Format::kForm == InputForm::kMixed) Mix(values);
#pragma unroll
  for (int i = 0; i < kBlock; ++i) {
    values[i] =
        block * kBlock + i < task.out.width ? values[i] * static_cast<float>(task.scale) : 0;
  }
  StoreBlock<float>(values, task.out[blockIdx.x], block);
}

// The result replaces `up`, with zeros for its padding.
__global__ void ActivateRows(Arguments<Activating> task) {
  const int64_t i = ItemInY();
  float* up = task.up[blockIdx.x];
  if (i >= task.up.stride) return;
  up[i] = i < task.up.width ? Activate(task.activation, task.gate[blockIdx.x][i], up[i]) : 0;
}

}  // namespace

Kernel<Converting> GetConvertRowsKernel(bool to_bf16) {
  return to_bf16 ? HandleOf(ConvertRows<__nv_bfloat16>) : HandleOf(ConvertRows<float>);
}

Kernel<Unpacking> GetUnpackRowsKernel(Layout layout) {
  return WithFormat(layout, []<class Format>(Format) { return HandleOf(UnpackRows<Format>); });
}

Kernel<Embedding> GetEmbedRowsKernel(Layout layout) {
  return WithFormat(layout, []<class Format>(Format) { return HandleOf(EmbedRows<Format>); });
}

Kernel<Activating> GetActivateRowsKernel() { return HandleOf(ActivateRows); }

}  // namespace mx::cuda
