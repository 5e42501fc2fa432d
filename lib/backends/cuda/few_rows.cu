#include <optional>
#include <utility>

#include "backends/cuda/few_rows.h"
#include "backends/cuda/formats.cuh"

namespace mx::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kBlockThreads = kWarps * kWarp;
// Few enough that a thread has the registers to keep all its unrolled loads in flight.
[[maybe_unused]] constexpr int kResidentBlocks = 4;
constexpr int kMaxTargets = 3;

struct Quantizing {
  Rows in;
  uint4* values;
  Activations::Note* notes;
  int64_t blocks;
  int64_t mixes;
};

// A thread for each block.
__global__ void QuantizeRows(Arguments<Quantizing> task) {
  const int64_t block = ItemInY();
  if (block >= task.blocks) return;
  float values[kBlock];
  LoadBlock(task.in[blockIdx.x] + block * kBlock, values);
  if (task.mixes != 0) Mix(values);
  // As integers, magnitudes keep their order and a NaN stays on top.
  int above = 0;
  int below = 0;
#pragma unroll
  for (const float value : values) {
    above = max(above, static_cast<int>(__float_as_uint(value)));
    below = max(below, static_cast<int>(__float_as_uint(value) ^ 0x80000000U));
  }
  const float lesser = __uint_as_float(min(above, below)) * kInputLevelRatio;
  const float magnitude =
      __uint_as_float(max(static_cast<unsigned>(max(above, below)), __float_as_uint(lesser)));
  const float top = below > above ? -magnitude : magnitude;
  const float stretch = magnitude > 1e-30F ? kHighestInputLevel / top : 0;

  unsigned words[8] = {};
  int sums[2] = {};
#pragma unroll
  for (int i = 0; i < kBlock; ++i) {
    const int level = __float2int_rn(values[i] * stretch);
    words[i / 4] |= static_cast<unsigned>(level & 0xFF) << (i % 4 * 8);
    sums[i / 16] += level;
  }
  const int64_t index = blockIdx.x * task.blocks + block;
  task.values[2 * index] = {words[0], words[1], words[2], words[3]};
  task.values[2 * index + 1] = {words[4], words[5], words[6], words[7]};
  task.notes[index] = {top * (1.0F / kHighestInputLevel), static_cast<int16_t>(sums[0]),
                       static_cast<int16_t>(sums[1])};
}

// Two rows of weights times one input, by a whole warp.
template <class Format>
__device__ float2 DotTwo(const typename Format::Reader& first,
                         const typename Format::Reader& second, int64_t blocks,
                         const Activations& in, int64_t row) {
  const int pieces = static_cast<int>(blocks) * Format::kPiecesPerBlock;
  float2 sums = {0, 0};
#pragma unroll 4
  for (int piece = Lane(); piece < pieces; piece += kWarp) {
    const typename Format::Input input(in, row, piece);
    sums.x += first.Dot(piece, input);
    sums.y += second.Dot(piece, input);
  }
  return {WarpSum(sums.x), WarpSum(sums.y)};
}

// Blocks that differ only in x, their input row, run at about the same time and so share weights
// through the cache.
__device__ int64_t WarpInY() { return int64_t{blockIdx.y} * kWarps + threadIdx.x / kWarp; }
__device__ int64_t WarpsInY() { return int64_t{gridDim.y} * kWarps; }

// out[row] and out[row + 1], for every other row of a matrix.
template <class Format>
__device__ void MultiplyRows(const std::byte* weights, const MatrixView& matrix,
                             const Activations& in, int64_t input_row, float* out) {
  for (int64_t row = 2 * WarpInY(); row < matrix.rows; row += 2 * WarpsInY()) {
    const int64_t next = row + 1 < matrix.rows ? row + 1 : row;
    const float2 sums = DotTwo<Format>({weights, matrix, row}, {weights, matrix, next},
                                       matrix.blocks, in, input_row);
    if (Lane() != 0) continue;
    out[next] = sums.y;
    out[row] = sums.x;
  }
}

struct Projecting {
  struct Target {
    const std::byte* weights;
    MatrixView matrix;
    Rows out;
  };
  Activations in;
  Target targets[kMaxTargets];
};

template <class Format>
__global__ void __launch_bounds__(kBlockThreads, kResidentBlocks)
    DecodeProject(Arguments<Projecting> task) {
  // Chosen without indexing, which would copy the arguments to local memory.
  const Projecting::Target target =
      blockIdx.z == 0 ? task.targets[0] : (blockIdx.z == 1 ? task.targets[1] : task.targets[2]);
  MultiplyRows<Format>(target.weights, target.matrix, task.in, blockIdx.x, target.out[blockIdx.x]);
}

struct Expanding {
  const RowJob* jobs;
  Activations in;
  MatrixView gate;
  MatrixView up;
  int64_t activation;
  int64_t biases_at;
  Rows hidden;
};

// Gate, up and the activation at once. It also zeroes the padding of its rows.
template <class Format>
__global__ void __launch_bounds__(kBlockThreads, kResidentBlocks)
    DecodeExpand(Arguments<Expanding> task) {
  const RowJob job = task.jobs[blockIdx.x];
  float* out = task.hidden[blockIdx.x];
  const int64_t rows = task.up.rows;
  const bool gated = task.gate.rows > 0;
  const int64_t step = gated ? 1 : 2;
  const MatrixView other = gated ? task.gate : task.up;
  for (int64_t row = step * WarpInY(); row < rows; row += step * WarpsInY()) {
    const int64_t next = !gated && row + 1 < rows ? row + 1 : row;
    const float2 sums = DotTwo<Format>({job.expert, task.up, row}, {job.expert, other, next},
                                       task.up.blocks, task.in, job.input_row);
    if (Lane() != 0) continue;
    if (!gated) out[next] = Activate(task.activation, 0, sums.y);
    out[row] = Activate(task.activation, sums.y + BiasOf(job.expert, task.biases_at, row),
                        sums.x + BiasOf(job.expert, task.biases_at, rows + row));
  }
  if (WarpInY() == 0 && rows + Lane() < RoundUp(rows, kBlock)) out[rows + Lane()] = 0;
}

struct Contracting {
  const RowJob* jobs;
  Activations hidden;
  MatrixView down;
  int64_t bias_at;
  Rows out;
};

template <class Format>
__global__ void __launch_bounds__(kBlockThreads, kResidentBlocks)
    DecodeContract(Arguments<Contracting> task) {
  const RowJob job = task.jobs[blockIdx.x];
  MultiplyRows<Format>(job.expert, task.down, task.hidden, blockIdx.x, task.out[job.output_row]);
}

// Apart, since the product has no register to spare.
__global__ void AddOwnBias(Arguments<Contracting> task) {
  const RowJob job = task.jobs[blockIdx.x];
  const int64_t i = ItemInY();
  if (i < task.down.rows) task.out[job.output_row][i] += BiasOf(job.expert, task.bias_at, i);
}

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
  stream_.Launch(QuantizeRows, {in.count, CeilDiv(blocks, kWarp)}, kWarp, task);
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
      task.targets[count++] = {weights.memory.get(), MatrixView::Of(weights.shape.up, 0),
                               projections[0].out};
      rows = std::max(rows, weights.shape.up.rows);
    }
    WithFormat(layout, [&]<class Format>(Format) {
      stream_.Launch(DecodeProject<Format>, {in.count, BlocksFor(CeilDiv(rows, 2), stream_), count},
                     kBlockThreads, task);
    });
  }
}

void FewRows::FeedForward(Rows in, const BlockShape& shape, const RowJob* jobs, int64_t count,
                          Rows out) {
  const int64_t inner = shape.up.rows;
  const Rows hidden = {stream_.Reserve<float>(hidden_, count * RowStride(inner)), count, inner,
                       RowStride(inner)};
  const Expanding expanding = {jobs,
                               Prepare(in, shape.up.layout),
                               MatrixView::Of(shape.gate, shape.gate_at()),
                               MatrixView::Of(shape.up, 0),
                               static_cast<int64_t>(shape.activation),
                               shape.biases_at(),
                               hidden};
  WithFormat(shape.up.layout, [&]<class Format>(Format) {
    const int64_t pairs = CeilDiv(inner + shape.gate.rows, 2);
    stream_.Launch(DecodeExpand<Format>, {count, BlocksFor(pairs, stream_)}, kBlockThreads,
                   expanding);
  });
  ProjectEach(hidden, shape.down, shape.down_at(), shape.down_bias_at(), jobs, out);
}

void FewRows::ProjectEach(Rows in, const RowMajorLayout& matrix, int64_t matrix_at, int64_t bias_at,
                          const RowJob* jobs, Rows out) {
  const Contracting task = {jobs, Prepare(in, matrix.layout), MatrixView::Of(matrix, matrix_at),
                            bias_at, out};
  WithFormat(matrix.layout, [&]<class Format>(Format) {
    stream_.Launch(DecodeContract<Format>, {in.count, BlocksFor(CeilDiv(matrix.rows, 2), stream_)},
                   kBlockThreads, task);
  });
  if (bias_at != 0)
    stream_.Launch(AddOwnBias, {in.count, CeilDiv(matrix.rows, kThreads)}, kThreads, task);
}

}  // namespace mx::cuda
