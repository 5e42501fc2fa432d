#include "backends/cuda/attention.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "backends/cuda/few_rows.h"
#include "backends/kv_layout.h"
#include "base/arithmetic.h"

namespace mx::cuda {
namespace {

constexpr int64_t kMaxSplits = 16;
constexpr int64_t kQueryTile = 512;
constexpr int64_t kKeyTile = 1024;

bool NeedsTiles(const SequenceRows& sequence) {
  return sequence.count > kFewRows && sequence.key_count > kPagePositions;
}

}  // namespace

const Attention::Places& Attention::Locate(std::span<const SequenceRows> sequences) {
  wanted_.rows.clear();
  wanted_.pages.clear();
  for (const SequenceRows& sequence : sequences) {
    for (int64_t i = 0; i < sequence.count; ++i) {
      wanted_.rows.push_back({static_cast<int32_t>(sequence.first_position + i),
                              static_cast<int32_t>(sequence.key_count),
                              static_cast<int32_t>(wanted_.pages.size()),
                              NeedsTiles(sequence) ? 1 : 0});
    }
    for (const KvPage& page : sequence.pages) wanted_.pages.push_back(page.get());
  }
  for (const Places& known : uploaded_) {
    if (known.epoch == stream_.epoch() && known.rows == wanted_.rows &&
        known.pages == wanted_.pages) {
      return known;
    }
  }
  constexpr size_t kMinPageRoom = 256;
  wanted_.rows_on_device = stream_.Upload<RowPlace>(wanted_.rows);
  wanted_.pages_on_device = stream_.Upload<std::byte*>(
      wanted_.pages, std::bit_ceil(std::max(wanted_.pages.size(), kMinPageRoom)));
  wanted_.epoch = stream_.epoch();
  std::swap(uploaded_[0], uploaded_[1]);
  std::swap(uploaded_[0], wanted_);
  return uploaded_[0];
}

void Attention::Rotations(std::span<const SequenceRows> sequences,
                          std::span<const float> frequencies, Rows out) {
  const Places& places = Locate(sequences);
  stream_.Launch(GetRotationKernel(),
                 {std::ssize(places.rows), CeilDiv(std::ssize(frequencies), kWarp)}, kWarp,
                 Rotating{places.rows_on_device, stream_.Upload(frequencies), out});
}

void Attention::AttendInTiles(KvType stored, const SequenceRows& sequence, int64_t first_page,
                              const Attending& task) {
  const int64_t size = task.head_size;
  // At most 64 MiB of scores, however many heads there are.
  const int64_t query_tile = std::min(kQueryTile, CeilDiv(kQueryTile * 32, task.heads));
  Tile tile = {task, first_page, 0, 0, 0, 0, nullptr, nullptr};
  tile.task.partials = stream_.Reserve<float>(partials_, 2 * task.heads * query_tile);
  for (int64_t first = 0; first < sequence.count; first += query_tile) {
    const int64_t queries = std::min(query_tile, sequence.count - first);
    const int64_t position = sequence.first_position + first;
    const int64_t begin = task.window > 0 ? std::max<int64_t>(0, position - task.window + 1) : 0;
    const int64_t end = task.causal != 0 ? position + queries : sequence.key_count;
    tile.first_row = sequence.first_row + first;
    for (tile.first_key = begin; tile.first_key < end; tile.first_key += kKeyTile) {
      tile.keys = std::min(kKeyTile, end - tile.first_key);
      tile.is_first = tile.first_key == begin ? 1 : 0;
      tile.gathered = stream_.Reserve<float>(gathered_, 2 * task.heads * tile.keys * size);
      tile.scores = stream_.Reserve<float>(scores_, task.heads * queries * tile.keys);
      stream_.Launch(GetGatherTileKernel(stored), {tile.keys, task.heads}, kWarp, tile);

      Gemm gemm;
      gemm.may_round = kv_type_ != KvType::kF32;
      gemm.batch = task.heads;
      gemm.left = {task.queries[tile.first_row], task.queries.stride, size};
      gemm.right = {tile.gathered, size, tile.keys * size};
      gemm.out = {tile.scores, tile.keys, queries * tile.keys};
      gemm.out_rows = queries;
      gemm.out_columns = tile.keys;
      gemm.depth = size;
      blas_.Run(gemm);
      stream_.Launch(GetWeighTileKernel(), {queries, task.heads}, kWarp, tile);

      gemm.left = gemm.out;
      gemm.right.data = tile.gathered + task.heads * tile.keys * size;
      gemm.out = {task.out[tile.first_row], task.out.stride, task.value_size};
      gemm.out_columns = task.value_size;
      gemm.depth = tile.keys;
      gemm.right_is_transposed = gemm.accumulate = true;
      blas_.Run(gemm);
    }
  }
}

void Attention::Attend(KvType stored, const AttentionInputs& in, const Places& places,
                       Attending task) {
  const int64_t rows = std::ssize(places.rows);
  const bool alters_queries =
      in.queries.width > 0 && (in.rotations.width > 0 || stored == KvType::kQ8);
  const int64_t heads = (in.keys.width > 0 ? task.kv_heads : 0) + (alters_queries ? task.heads : 0);
  stream_.Launch(GetRotateAndStoreKernel(stored), {rows, heads}, kWarp, task);
  if (in.queries.width == 0) return;

  if (!std::ranges::all_of(in.sequences, NeedsTiles)) {
    // Enough blocks to fill the GPU. So few rows cannot include tiled ones.
    const int64_t wanted = CeilDiv(4 * stream_.multiprocessors(), rows * task.heads);
    task.splits = rows <= kFewRows ? std::min(wanted, kMaxSplits) : 1;
    if (task.splits > 1) {
      task.partials = stream_.Reserve<float>(
          partials_, rows * task.heads * task.splits * (task.value_size + 2));
    }
    stream_.Launch(GetDecodeAttendKernel(stored), {rows, task.heads, task.splits}, kThreads, task);
    if (task.splits > 1) stream_.Launch(GetDecodeMergeKernel(), {rows, task.heads}, kThreads, task);
  }
  for (const SequenceRows& sequence : in.sequences) {
    if (!NeedsTiles(sequence)) continue;
    AttendInTiles(stored, sequence, places.rows[sequence.first_row].first_page, task);
  }
}

void Attention::Run(const AttentionShape& shape, int64_t layer, const AttentionInputs& in,
                    Rows out) {
  const Places& places = Locate(in.sequences);
  const KvLayout layout(shape, kv_type_);
  const Attending task = {places.rows_on_device,
                          places.pages_on_device,
                          layer,
                          shape.heads,
                          shape.kv_heads,
                          shape.head_size,
                          shape.value_size(),
                          shape.latent_size > 0 ? 0 : layout.padded_value_size,
                          layout.head_bytes,
                          shape.window,
                          in.causal ? 1 : 0,
                          shape.scale,
                          shape.score_cap,
                          DeviceWeights::ValuesOf(in.sinks),
                          DeviceWeights::ValuesOf(in.distance_bias),
                          shape.bias_reach,
                          in.rotations,
                          in.queries,
                          in.keys,
                          in.values,
                          out,
                          nullptr,
                          1};
  Attend(layout.type, in, places, task);
}

}  // namespace mx::cuda
