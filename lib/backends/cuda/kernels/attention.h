// The kernels of attention, and their arguments.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cuda/kernels/kernel.h"
#include "backends/encoding.h"
#include "backends/rows.h"

namespace mx::cuda {

// What a kernel needs to know of one row.
struct RowPlace {
  int32_t position;
  int32_t key_count;
  // Of its sequence, in the table of pages.
  int32_t first_page;
  // Its sequence is long enough to be attended to in tiles.
  int32_t tiled;

  bool operator==(const RowPlace&) const = default;
};

struct Attending {
  const RowPlace* places;
  std::byte* const* pages;
  int64_t layer;
  int64_t heads;
  int64_t kv_heads;
  int64_t head_size;
  int64_t value_size;
  // 0 if the values are the start of the keys.
  int64_t padded_value_size;
  int64_t head_bytes;
  int64_t window;
  int64_t causal;
  double scale;
  double score_cap;
  const float* sinks;
  const float* bias;
  int64_t bias_reach;
  Rows rotations;
  Rows queries;
  Rows keys;
  Rows values;
  Rows out;
  // For each row, head and split of the keys: the weighted values, the highest score and the sum.
  float* partials;
  int64_t splits;
};

struct Rotating {
  const RowPlace* places;
  const float* frequencies;
  Rows out;
};

// Some queries of one sequence against some of its keys.
struct Tile {
  Attending task;
  int64_t first_page;
  int64_t first_row;
  int64_t first_key;
  int64_t keys;
  int64_t is_first;
  // The keys and then the values, each as [head][key][head_size].
  float* gathered;
  // [head][query][key]
  float* scores;
};

Kernel<Rotating> GetRotationKernel();
Kernel<Attending> GetRotateAndStoreKernel(KvType stored);
Kernel<Attending> GetDecodeAttendKernel(KvType stored);
Kernel<Attending> GetDecodeMergeKernel();
Kernel<Tile> GetGatherTileKernel(KvType stored);
Kernel<Tile> GetWeighTileKernel();

}  // namespace mx::cuda
