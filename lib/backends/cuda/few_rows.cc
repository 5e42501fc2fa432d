#include "backends/cuda/few_rows.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "backends/cuda/kernels/few_rows.h"
#include "base/arithmetic.h"

namespace mx::cuda {
namespace {

// A warp for each pair of rows, up to a few waves of the whole GPU.
int64_t BlocksFor(int64_t warp_items, const Stream& stream) {
  return std::min(CeilDiv(warp_items, kWarps), 32 * stream.multiprocessors());
}

}  // namespace

Activations FewRows::Prepare(Rows in, Layout layout) {
  if (FormOf(layout) == InputForm::kFloats) return {in.data, nullptr, in.stride};
  const int64_t blocks = CeilDiv(in.width, kBlock);
  const Quantizing task = {in, stream_.Reserve<uint4>(rounded_, 2 * in.count * blocks),
                           stream_.Reserve<Activations::Note>(notes_, in.count * blocks), blocks,
                           FormOf(layout) == InputForm::kMixed ? 1 : 0};
  stream_.Launch(GetQuantizeRowsKernel(), {in.count, CeilDiv(blocks, kWarp)}, kWarp, task);
  return {task.values, task.notes, blocks};
}

void FewRows::Project(Rows in, std::span<const Projection> projections) {
  const auto layout_of = [](const Projection& projection) {
    return DeviceWeights::Of(*projection.matrix).shape.up.layout;
  };
  Projecting task = {};
  std::optional<InputForm> prepared;
  // Neighbours of one layout share a launch.
  while (!projections.empty()) {
    const Layout layout = layout_of(projections[0]);
    if (std::exchange(prepared, FormOf(layout)) != FormOf(layout)) task.in = Prepare(in, layout);
    int64_t count = 0;
    int64_t rows = 0;
    for (; count < kMaxTargets && !projections.empty() && layout_of(projections[0]) == layout;
         projections = projections.subspan(1)) {
      const DeviceWeights& weights = DeviceWeights::Of(*projections[0].matrix);
      task.targets[count++] = {weights.memory.get(), ViewOf(weights.shape.up, 0),
                               projections[0].out};
      rows = std::max(rows, weights.shape.up.rows);
    }
    stream_.Launch(GetDecodeProjectKernel(layout),
                   {in.count, BlocksFor(CeilDiv(rows, 2), stream_), count}, kBlockThreads, task);
  }
}

void FewRows::FeedForward(Rows in, const BlockShape& shape, const RowJob* jobs, int64_t count,
                          Rows out) {
  const int64_t inner = shape.up.rows;
  const Rows hidden = {stream_.Reserve<float>(hidden_, count * RowStride(inner)), count, inner,
                       RowStride(inner)};
  const Expanding expanding = {jobs,
                               Prepare(in, shape.up.layout),
                               ViewOf(shape.gate, shape.gate_at()),
                               ViewOf(shape.up, 0),
                               static_cast<int64_t>(shape.activation),
                               shape.biases_at(),
                               hidden,
                               RoundUp(inner, kBlock)};
  const int64_t pairs = CeilDiv(inner + shape.gate.rows, 2);
  stream_.Launch(GetDecodeExpandKernel(shape.up.layout), {count, BlocksFor(pairs, stream_)},
                 kBlockThreads, expanding);
  ProjectEach(hidden, shape.down, shape.down_at(), shape.down_bias_at(), jobs, out);
}

void FewRows::ProjectEach(Rows in, const RowMajorLayout& matrix, int64_t matrix_at, int64_t bias_at,
                          const RowJob* jobs, Rows out) {
  const Contracting task = {jobs, Prepare(in, matrix.layout), ViewOf(matrix, matrix_at), bias_at,
                            out};
  stream_.Launch(GetDecodeContractKernel(matrix.layout),
                 {in.count, BlocksFor(CeilDiv(matrix.rows, 2), stream_)}, kBlockThreads, task);
  if (bias_at != 0)
    stream_.Launch(GetAddOwnBiasKernel(), {in.count, CeilDiv(matrix.rows, kThreads)}, kThreads,
                   task);
}

}  // namespace mx::cuda
