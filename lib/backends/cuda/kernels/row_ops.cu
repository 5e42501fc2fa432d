#include "backends/cuda/kernels/row_ops.h"

#include "backends/cuda/kernels/device_math.cuh"

namespace mx::cuda {
namespace {

// Every thread gets the block's sum. `sums` serves one call.
__device__ float BlockSum(float value, float* sums) {
  value = WarpSum(value);
  if (Lane() == 0) sums[threadIdx.x / kWarp] = value;
  __syncthreads();
  float total = 0;
  for (int warp = 0; warp < static_cast<int>(blockDim.x) / kWarp; ++warp) total += sums[warp];
  return total;
}

// A block for each row and head.
__global__ void NormKernel(Arguments<Norming> task) {
  __shared__ float sums[2 * kMaxNormWarps];
  const float* in = task.in.At(blockIdx.x, blockIdx.y);
  const int width = static_cast<int>(task.in.width);
  const int threads = static_cast<int>(blockDim.x);
  const int first = static_cast<int>(threadIdx.x);
  float mean = 0;
  if (task.centers != 0) {
    for (int i = first; i < width; i += threads) mean += in[i];
    mean = BlockSum(mean, sums + kMaxNormWarps) / static_cast<float>(width);
  }
  float squares = 0;
  for (int i = first; i < width; i += threads) squares += (in[i] - mean) * (in[i] - mean);
  const float total = BlockSum(squares, sums);
  // An overflow would otherwise pass for a row of zeros.
  const float scale =
      WithinMagnitude(total, kLargestFloat)
          ? 1 / sqrtf(total / static_cast<float>(width) + static_cast<float>(task.epsilon))
          : NAN;
  float* out = task.out.At(blockIdx.x, blockIdx.y);
  for (int i = first; i < width; i += threads) out[i] = (in[i] - mean) * scale * task.weight[i];
}

__global__ void AddKernel(Arguments<Adding> task) {
  const int64_t i = ItemInY();
  if (i >= task.total.width) return;
  auto scale = static_cast<float>(task.scale);
  if (task.gates.width > 0) scale /= 1 + expf(-*task.gates[blockIdx.x]);
  task.total[blockIdx.x][i] += scale * task.in[blockIdx.x][i];
}

__global__ void ShiftKernel(Arguments<Shifting> task) {
  const int64_t i = ItemInY();
  if (i >= task.rows.width) return;
  const float value = task.rows[blockIdx.x][i] + (task.bias != nullptr ? task.bias[i] : 0);
  task.rows[blockIdx.x][i] = task.limit == 0 ? value : Clamp(value, static_cast<float>(task.limit));
}

__global__ void ScaleKernel(Arguments<Scaling> task) {
  const int64_t i = ItemInY();
  if (i >= task.out.width) return;
  task.out.At(blockIdx.x, blockIdx.z)[i] =
      i < task.in.width && task.scale != 0
          ? static_cast<float>(task.scale) * task.in.At(blockIdx.x, blockIdx.z)[i]
          : 0;
}

__global__ void CopyKernel(Arguments<Copying> task) {
  const int64_t i = ItemInY();
  if (i >= task.out.width) return;
  const int64_t row = blockIdx.x;
  task.out[task.to != nullptr ? task.to[row] : row][i] =
      task.in[task.from != nullptr ? task.from[row] : row][i];
}

// Writes the probabilities, and turns the logits into the scores that experts are chosen by.
// Returns what turns a probability into a weight, or NaN if a number is not finite.
__device__ float WeighExperts(const Choosing& task, float* logits, float* probabilities) {
  const int count = static_cast<int>(task.logits.width);
  const auto choice_bias = [&](int e) {
    return task.choice_bias != nullptr ? task.choice_bias[e] : 0;
  };
  float highest = -INFINITY;
  for (int e = Lane(); e < count; e += kWarp) {
    logits[e] += task.bias != nullptr ? task.bias[e] : 0;
    highest = WithinMagnitude(logits[e] + choice_bias(e), kLargestFloat) ? fmaxf(highest, logits[e])
                                                                         : INFINITY;
  }
  highest = WarpMax(highest);
  float sum = 0;
  for (int e = Lane(); e < count; e += kWarp) {
    sum += logits[e] = task.sigmoid != 0 ? 1 / (1 + expf(-logits[e])) : expf(logits[e] - highest);
  }
  sum = WarpSum(sum) + kTinyWeight;
  for (int e = Lane(); e < count; e += kWarp) {
    probabilities[e] = logits[e] / sum;
    logits[e] = (task.sigmoid != 0 ? logits[e] : probabilities[e]) + choice_bias(e);
  }
  __syncthreads();
  return highest < INFINITY ? (task.sigmoid != 0 ? sum : 1) : NAN;
}

// The best of those that rank below `above`.
__device__ Choice NextBest(const float* scores, int count, Choice above) {
  float best = -INFINITY;
  int expert = 0;
  for (int e = Lane(); e < count; e += kWarp) {
    const float p = scores[e];
    if (p > best && (p < above.weight || (p == above.weight && e > above.expert))) {
      best = p;
      expert = e;
    }
  }
  const float weight = WarpMax(best);
  const float lowest = -WarpMax(best == weight ? static_cast<float>(-expert) : -INFINITY);
  return {static_cast<int32_t>(lowest), weight};
}

__device__ void RuleOutWorseGroups(const Choosing& task, float* scores) {
  __shared__ float totals[kMaxRouterGroups];
  const int groups = static_cast<int>(task.groups);
  const int size = static_cast<int>(task.logits.width) / groups;
  for (int group = 0; group < groups; ++group) {
    const float* own = scores + int64_t{group} * size;
    const Choice best = NextBest(own, size, {0, INFINITY});
    const float second = task.sigmoid != 0 ? NextBest(own, size, best).weight : 0;
    if (Lane() == 0) totals[group] = best.weight + second;
  }
  __syncthreads();
  Choice group = {0, INFINITY};
  for (int rank = 0; rank < groups; ++rank) {
    group = NextBest(totals, groups, group);
    for (int e = Lane(); rank >= task.kept_groups && e < size; e += kWarp) {
      scores[group.expert * size + e] = -INFINITY;
    }
  }
  __syncthreads();
}

// A warp for each row.
__global__ void RouteKernel(Arguments<Choosing> task) {
  const int row = static_cast<int>(blockIdx.x);
  const int count = static_cast<int>(task.logits.width);
  const int per_row = static_cast<int>(task.per_row);
  float* scores = task.logits[row];
  float* probabilities = task.probabilities + int64_t{row} * count;
  const float to_weight = WeighExperts(task, scores, probabilities);
  const bool finite = WithinMagnitude(to_weight, kLargestFloat);
  if (finite && task.kept_groups < task.groups) RuleOutWorseGroups(task, scores);

  Choice choice = {0, INFINITY};
  float total = kTinyWeight;
  for (int rank = 0; rank < per_row; ++rank) {
    choice = finite ? NextBest(scores, count, choice) : Choice{rank, NAN};
    if (Lane() != 0) continue;
    const float weight = probabilities[choice.expert] * to_weight;
    total += weight;
    const int slot = row * per_row + rank;
    task.choices[slot] = {choice.expert, weight, task.jobs != nullptr ? slot : -1};
    if (task.jobs != nullptr) task.jobs[slot] = {task.experts[choice.expert], row, slot};
  }
  if (Lane() != 0 || task.normalizes == 0) return;
  for (int rank = 0; rank < per_row; ++rank) task.choices[row * per_row + rank].weight /= total;
}

__global__ void CombineKernel(Arguments<Combining> task) {
  const int64_t i = ItemInY();
  if (i >= task.total.width) return;
  float sum = task.total[blockIdx.x][i];
  for (int64_t rank = 0; rank < task.per_row; ++rank) {
    const Choice choice = task.choices[blockIdx.x * task.per_row + rank];
    if (choice.slot < 0) continue;
    sum += static_cast<float>(task.scale) * choice.weight * task.outputs[choice.slot][i];
  }
  task.total[blockIdx.x][i] = sum;
}

}  // namespace

Kernel<Norming> GetNormKernel() { return HandleOf(NormKernel); }

Kernel<Adding> GetAddKernel() { return HandleOf(AddKernel); }

Kernel<Shifting> GetShiftKernel() { return HandleOf(ShiftKernel); }

Kernel<Scaling> GetScaleKernel() { return HandleOf(ScaleKernel); }

Kernel<Copying> GetCopyKernel() { return HandleOf(CopyKernel); }

Kernel<Choosing> GetRouteKernel() { return HandleOf(RouteKernel); }

Kernel<Combining> GetCombineKernel() { return HandleOf(CombineKernel); }

}  // namespace mx::cuda
