#include "backends/cuda/many_rows.h"

#include <algorithm>
#include <optional>

#include "backends/cuda/kernels/many_rows.h"
#include "backends/cuda/row_ops.h"
#include "base/arithmetic.h"

namespace mx::cuda {
namespace {

constexpr int64_t kStripValues = 64 << 20;

constexpr bool MultipliesInBf16(Layout layout) {
  return layout != Layout::kF32 && layout != Layout::kF16;
}

}  // namespace

const void* ManyRows::Convert(Rows in, const int32_t* rows, int64_t count, Layout layout) {
  const int64_t blocks = CeilDiv(in.width, kBlock);
  const bool narrow = MultipliesInBf16(layout);
  void* out = stream_.Reserve<std::byte>(converted_, count * blocks * kBlock * (narrow ? 2 : 4));
  stream_.Launch(GetConvertRowsKernel(/*to_bf16=*/narrow), {count, CeilDiv(blocks, kWarp)}, kWarp,
                 Converting{in, rows, FormOf(layout) == InputForm::kMixed ? 1 : 0, blocks, out});
  return out;
}

void ManyRows::Multiply(const void* in, const std::byte* weights, const RowMajorLayout& matrix,
                        Rows out) {
  const int64_t depth = matrix.blocks() * kBlock;
  const bool narrow = MultipliesInBf16(matrix.layout);
  const bool unpacks = matrix.layout != Layout::kF32 && matrix.layout != Layout::kBF16;
  const int64_t strip = unpacks ? kStripValues / depth / 64 * 64 : matrix.rows;
  for (int64_t first = 0; first < matrix.rows; first += strip) {
    const int64_t rows = std::min(strip, matrix.rows - first);
    const void* values = weights;
    if (unpacks) {
      void* unpacked = stream_.Reserve<std::byte>(unpacked_, rows * depth * (narrow ? 2 : 4));
      stream_.Launch(GetUnpackRowsKernel(matrix.layout), {rows, CeilDiv(matrix.blocks(), kWarp)},
                     kWarp, Unpacking{weights, ViewOf(matrix, 0), first, unpacked});
      values = unpacked;
    }
    Gemm gemm;
    gemm.type = narrow ? CUDA_R_16BF : CUDA_R_32F;
    gemm.may_round = matrix.layout == Layout::kF16;
    gemm.left = {in, depth};
    gemm.right = {values, depth};
    gemm.out = {out.data + first, out.stride};
    gemm.out_rows = out.count;
    gemm.out_columns = rows;
    gemm.depth = depth;
    blas_.Run(gemm);
  }
}

void ManyRows::Project(Rows in, std::span<const Projection> projections) {
  std::optional<Layout> converted_for;
  const void* converted = nullptr;
  for (const Projection& projection : projections) {
    const DeviceWeights& weights = DeviceWeights::Of(*projection.matrix);
    const RowMajorLayout& matrix = weights.shape.up;
    if (converted_for != matrix.layout) converted = Convert(in, nullptr, in.count, matrix.layout);
    converted_for = matrix.layout;
    Multiply(converted, weights.memory.get(), matrix, projection.out);
  }
}

void ManyRows::FeedForward(Rows in, std::span<const int32_t> rows, const DeviceWeights& block,
                           Rows out) {
  const BlockShape& shape = block.shape;
  const int64_t stride = RowStride(shape.up.rows);
  const bool gated = shape.gate.rows > 0;
  float* hidden = stream_.Reserve<float>(hidden_, (gated ? 2 : 1) * out.count * stride);
  const Rows up = {hidden, out.count, shape.up.rows, stride};
  const Rows gate = gated ? up.Slice(out.count, out.count) : up;

  const void* converted = Convert(in, stream_.Upload(rows), out.count, shape.up.layout);
  Multiply(converted, block.memory.get(), shape.up, up);
  if (gated) Multiply(converted, block.memory.get() + shape.gate_at(), shape.gate, gate);
  const auto add_bias = [&](int64_t index, Rows rows) {
    if (shape.biases_at() == 0) return;
    ShiftRows(
        stream_,
        reinterpret_cast<const float*>(block.memory.get() + shape.biases_at()) + index * up.width,
        0, rows);
  };
  add_bias(0, gate);
  add_bias(1, up);
  stream_.Launch(GetActivateRowsKernel(), {out.count, CeilDiv(stride, kThreads)}, kThreads,
                 Activating{gate, up, static_cast<int64_t>(shape.activation)});
  Multiply(Convert(up, nullptr, out.count, shape.down.layout), block.memory.get() + shape.down_at(),
           shape.down, out);
  add_bias(2, out);
}

void ManyRows::Embed(const DeviceWeights& table, std::span<const int32_t> tokens, float scale,
                     Rows out) {
  const Embedding task = {table.memory.get(), ViewOf(table.shape.up, 0), stream_.Upload(tokens),
                          scale, out};
  stream_.Launch(GetEmbedRowsKernel(table.shape.up.layout),
                 {out.count, CeilDiv(task.table.blocks, kWarp)}, kWarp, task);
}

}  // namespace mx::cuda
