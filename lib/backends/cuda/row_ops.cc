#include "backends/cuda/row_ops.h"

#include <algorithm>

#include "backends/cuda/kernels/row_ops.h"
#include "base/arithmetic.h"

namespace mx::cuda {
namespace {

Grid OverValues(int64_t rows, int64_t width) { return {rows, CeilDiv(width, kThreads)}; }

}  // namespace

void NormHeads(Stream& stream, Heads in, const float* weight, NormRule rule, Heads out) {
  const int64_t warps = std::min<int64_t>(CeilDiv(in.width, 2 * kWarp), kMaxNormWarps);
  stream.Launch(GetNormKernel(), {in.rows, in.count}, warps * kWarp,
                Norming{in, weight, rule.epsilon, rule.centers ? 1 : 0, out});
}

void AddRows(Stream& stream, Rows in, float scale, Rows gates, Rows total) {
  stream.Launch(GetAddKernel(), OverValues(total.count, total.width), kThreads,
                Adding{in, scale, gates, total});
}

void ShiftRows(Stream& stream, const float* bias, float limit, Rows rows) {
  stream.Launch(GetShiftKernel(), OverValues(rows.count, rows.width), kThreads,
                Shifting{bias, limit, rows});
}

void ScaleHeads(Stream& stream, Heads in, float scale, Heads out) {
  stream.Launch(GetScaleKernel(), {out.rows, CeilDiv(out.width, kThreads), out.count}, kThreads,
                Scaling{in, scale, out});
}

void CopyRows(Stream& stream, Rows in, const int32_t* from, int64_t count, const int32_t* to,
              Rows out) {
  stream.Launch(GetCopyKernel(), OverValues(count, out.width), kThreads,
                Copying{in, from, to, out});
}

const Choice* RouteRows(Stream& stream, const Routing& routing, const std::byte* const* experts,
                        RowJob* jobs) {
  const Choosing task = {routing.logits,
                         DeviceWeights::ValuesOf(routing.bias),
                         DeviceWeights::ValuesOf(routing.choice_bias),
                         routing.rule.normalizes ? 1 : 0,
                         routing.rule.sigmoid ? 1 : 0,
                         routing.rule.groups,
                         routing.rule.kept_groups,
                         std::ssize(routing.choices) / routing.logits.count,
                         stream.Download(routing.choices),
                         stream.Download(routing.probabilities),
                         experts,
                         jobs};
  stream.Launch(GetRouteKernel(), {routing.logits.count}, kWarp, task);
  return task.choices;
}

void CombineRows(Stream& stream, Rows expert_outputs, const Choice* choices, int64_t per_row,
                 float scale, Rows total) {
  stream.Launch(GetCombineKernel(), OverValues(total.count, total.width), kThreads,
                Combining{expert_outputs, choices, per_row, scale, total});
}

}  // namespace mx::cuda
