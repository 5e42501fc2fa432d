#include "backends/cuda/device_math.cuh"
#include "backends/cuda/row_kernels.h"

namespace mx::cuda {
namespace {

constexpr int kMaxNormWarps = 16;

struct Norming {
  Rows in;
  const float* weight;
  double epsilon;
  Rows out;
};

__global__ void NormKernel(Arguments<Norming> task) {
  __shared__ float sums[kMaxNormWarps];
  const float* in = task.in[blockIdx.x];
  const int width = static_cast<int>(task.in.width);
  const int threads = static_cast<int>(blockDim.x);
  float squares = 0;
  for (int i = static_cast<int>(threadIdx.x); i < width; i += threads) squares += in[i] * in[i];
  squares = WarpSum(squares);
  if (Lane() == 0) sums[threadIdx.x / kWarp] = squares;
  __syncthreads();
  float total = 0;
  for (int warp = 0; warp < threads / kWarp; ++warp) total += sums[warp];
  // An overflow would otherwise pass for a row of zeros.
  const float scale =
      WithinMagnitude(total, kLargestFloat)
          ? 1 / sqrtf(total / static_cast<float>(width) + static_cast<float>(task.epsilon))
          : NAN;
  float* out = task.out[blockIdx.x];
  for (int i = static_cast<int>(threadIdx.x); i < width; i += threads) {
    out[i] = in[i] * scale * task.weight[i];
  }
}

struct Blending {
  Rows in;
  double scale;
  double kept;
  Rows out;
};

__global__ void BlendKernel(Arguments<Blending> task) {
  const int64_t i = ItemInY();
  if (i >= task.out.width) return;
  float& out = task.out[blockIdx.x][i];
  out =
      static_cast<float>(task.kept) * out + static_cast<float>(task.scale) * task.in[blockIdx.x][i];
}

struct Copying {
  Rows in;
  const int32_t* from;
  const int32_t* to;
  Rows out;
};

__global__ void CopyKernel(Arguments<Copying> task) {
  const int64_t i = ItemInY();
  if (i >= task.out.width) return;
  const int64_t row = blockIdx.x;
  task.out[task.to != nullptr ? task.to[row] : row][i] =
      task.in[task.from != nullptr ? task.from[row] : row][i];
}

struct Choosing {
  Rows logits;
  const float* bias;
  int64_t normalize;
  int64_t per_row;
  Choice* choices;
  float* probabilities;
  const std::byte* const* experts;
  RowJob* jobs;
};

// Each lane reads back only what it has written itself. Returns false if a logit is not finite.
__device__ bool Softmax(const float* logits, const float* bias, int count, float* out) {
  float highest = -INFINITY;
  for (int e = Lane(); e < count; e += kWarp) {
    out[e] = logits[e] + (bias != nullptr ? bias[e] : 0);
    highest = WithinMagnitude(out[e], kLargestFloat) ? fmaxf(highest, out[e]) : INFINITY;
  }
  highest = WarpMax(highest);
  float sum = 0;
  for (int e = Lane(); e < count; e += kWarp) sum += out[e] = expf(out[e] - highest);
  sum = WarpSum(sum);
  for (int e = Lane(); e < count; e += kWarp) out[e] /= sum;
  return highest < INFINITY;
}

// The best expert of those that rank below `above`.
__device__ Choice NextBest(const float* probabilities, int count, Choice above) {
  float best = -1;
  int expert = 0;
  for (int e = Lane(); e < count; e += kWarp) {
    const float p = probabilities[e];
    if (p > best && (p < above.weight || (p == above.weight && e > above.expert))) {
      best = p;
      expert = e;
    }
  }
  const float weight = WarpMax(best);
  const float lowest = -WarpMax(best == weight ? static_cast<float>(-expert) : -INFINITY);
  return {static_cast<int32_t>(lowest), weight};
}

// A warp for each row.
__global__ void RouteKernel(Arguments<Choosing> task) {
  const int row = static_cast<int>(blockIdx.x);
  const int count = static_cast<int>(task.logits.width);
  const int per_row = static_cast<int>(task.per_row);
  float* probabilities = task.probabilities + int64_t{row} * count;
  const bool finite = Softmax(task.logits[row], task.bias, count, probabilities);

  Choice choice = {0, INFINITY};
  float total = 0;
  for (int rank = 0; rank < per_row; ++rank) {
    choice = finite ? NextBest(probabilities, count, choice) : Choice{rank, NAN};
    total += choice.weight;
    if (Lane() != 0) continue;
    const int slot = row * per_row + rank;
    task.choices[slot] = {choice.expert, choice.weight, task.jobs != nullptr ? slot : -1};
    if (task.jobs != nullptr) task.jobs[slot] = {task.experts[choice.expert], row, slot};
  }
  if (Lane() != 0 || task.normalize == 0) return;
  for (int rank = 0; rank < per_row; ++rank) task.choices[row * per_row + rank].weight /= total;
}

struct Combining {
  Rows outputs;
  const Choice* choices;
  int64_t per_row;
  double scale;
  Rows total;
};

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

Grid OverValues(int64_t rows, int64_t width) { return {rows, CeilDiv(width, kThreads)}; }

}  // namespace

void NormRows(Stream& stream, Rows in, const float* weight, float epsilon, Rows out) {
  const int64_t warps = std::min<int64_t>(CeilDiv(in.width, 2 * kWarp), kMaxNormWarps);
  stream.Launch(NormKernel, {in.count}, warps * kWarp, Norming{in, weight, epsilon, out});
}

void BlendRows(Stream& stream, Rows in, float scale, float kept, Rows out) {
  stream.Launch(BlendKernel, OverValues(out.count, out.width), kThreads,
                Blending{in, scale, kept, out});
}

void CopyRows(Stream& stream, Rows in, const int32_t* from, int64_t count, const int32_t* to,
              Rows out) {
  stream.Launch(CopyKernel, OverValues(count, out.width), kThreads, Copying{in, from, to, out});
}

const Choice* RouteRows(Stream& stream, const Routing& routing, const std::byte* const* experts,
                        RowJob* jobs) {
  const Choosing task = {routing.logits,
                         DeviceWeights::ValuesOf(routing.bias),
                         routing.normalize ? 1 : 0,
                         std::ssize(routing.choices) / routing.logits.count,
                         stream.Download(routing.choices),
                         stream.Download(routing.probabilities),
                         experts,
                         jobs};
  stream.Launch(RouteKernel, {routing.logits.count}, kWarp, task);
  return task.choices;
}

void CombineRows(Stream& stream, Rows expert_outputs, const Choice* choices, int64_t per_row,
                 float scale, Rows total) {
  stream.Launch(CombineKernel, OverValues(total.count, total.width), kThreads,
                Combining{expert_outputs, choices, per_row, scale, total});
}

}  // namespace mx::cuda
