#include "backends/cuda/kernels/few_rows.h"

#include "backends/cuda/kernels/formats.cuh"

namespace mx::cuda {
namespace {

// Few enough that a thread has the registers to keep all its unrolled loads in flight.
[[maybe_unused]] constexpr int kResidentBlocks = 4;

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

template <class Format>
__global__ void __launch_bounds__(kBlockThreads, kResidentBlocks)
    DecodeProject(Arguments<Projecting> task) {
  // Chosen without indexing, which would copy the arguments to local memory.
  const Projecting::Target target =
      blockIdx.z == 0 ? task.targets[0] : (blockIdx.z == 1 ? task.targets[1] : task.targets[2]);
  MultiplyRows<Format>(target.weights, target.matrix, task.in, blockIdx.x, target.out[blockIdx.x]);
}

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
  if (WarpInY() == 0 && rows + Lane() < task.padded_width) out[rows + Lane()] = 0;
}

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

}  // namespace

Kernel<Quantizing> GetQuantizeRowsKernel() { return HandleOf(QuantizeRows); }

Kernel<Projecting> GetDecodeProjectKernel(Layout layout) {
  return WithFormat(layout, []<class Format>(Format) { return HandleOf(DecodeProject<Format>); });
}

Kernel<Expanding> GetDecodeExpandKernel(Layout layout) {
  return WithFormat(layout, []<class Format>(Format) { return HandleOf(DecodeExpand<Format>); });
}

Kernel<Contracting> GetDecodeContractKernel(Layout layout) {
  return WithFormat(layout, []<class Format>(Format) { return HandleOf(DecodeContract<Format>); });
}

Kernel<Contracting> GetAddOwnBiasKernel() { return HandleOf(AddOwnBias); }

}  // namespace mx::cuda
