#include "backends/cpu/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/cpu/multiply.h"
#include "backends/cpu/row_math.h"
#include "backends/cpu/weights.h"
#include "backends/kv_layout.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/attention.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mx::cpu::HWY_NAMESPACE {
namespace {

void Rotate(float* HWY_RESTRICT head, const float* HWY_RESTRICT rotation, int64_t head_size) {
  const int64_t half = head_size / 2;
  for (int64_t i = 0; i < half; ++i) {
    const float a = head[i];
    const float b = head[half + i];
    head[i] = a * rotation[i] - b * rotation[half + i];
    head[half + i] = b * rotation[i] + a * rotation[half + i];
  }
}

bool Storable(const float* values, int64_t count, const KvLayout& layout) {
  const float limit = layout.type == KvType::kF16 ? 65504 : std::numeric_limits<float>::max();
  int within = 0;
  for (int64_t i = 0; i < count; ++i) within += std::abs(values[i]) <= limit ? 1 : 0;
  return within == count;
}

// Rounds `count` floats and stores them `stride` values apart.
template <class Format>
void StoreRounded(const float* from, int64_t count, std::byte* to, int64_t stride) {
  using Bits = typename Format::Bits;
  for (int64_t first = 0; first < count; first += kLanes) {
    const int64_t lanes = std::min(kLanes, count - first);
    HWY_ALIGN float part[kLanes] = {};
    HWY_ALIGN Bits rounded[kLanes];
    if (lanes < kLanes) std::copy_n(from + first, lanes, part);
    Format::Store(Load(lanes < kLanes ? part : from + first), rounded);
    for (int64_t i = 0; i < lanes; ++i) {
      std::memcpy(to + (first + i) * stride * sizeof(Bits), &rounded[i], sizeof(Bits));
    }
  }
}

// Likewise as bytes, with the scale that it returns. It is NaN if the floats are.
float StoreScaled(const float* from, int64_t count, std::byte* to, int64_t stride) {
  const auto load = [&](int64_t first) {
    if (count - first >= kLanes) return Load(from + first);
    HWY_ALIGN float part[kLanes] = {};
    std::copy(from + first, from + count, part);
    return Load(part);
  };
  if (std::isnan(from[0])) return NAN;
  Floats top = Splat(0);
  for (int64_t first = 0; first < count; first += kLanes) top = hn::Max(top, hn::Abs(load(first)));
  const float largest = MaxOf(top);
  const Floats inverse = Splat(largest > kNegligibleKv ? kLargestKvLevel / largest : 0);
  for (int64_t first = 0; first < count; first += kLanes) {
    HWY_ALIGN int32_t levels[kLanes];
    hn::Store(hn::NearestInt(load(first) * inverse), kInts, levels);
    for (int64_t i = 0; i < std::min(kLanes, count - first); ++i) {
      to[(first + i) * stride] = static_cast<std::byte>(levels[i]);
    }
  }
  return largest / kLargestKvLevel;
}

void ScalePositions(const float* scales, float* scores) {
  for (int64_t i = 0; i < kPagePositions; i += kLanes) {
    Store(Load(scores + i) * Load(scales + i), scores + i);
  }
}

void AddBias(const float* bias, float* scores) {
  for (int64_t i = 0; i < kPagePositions; i += kLanes) {
    Store(Load(scores + i) + Load(bias + i), scores + i);
  }
}

// A query's softmax so far. Its weighted values are kept apart, as rows for Multiply.
struct RunningSoftmax {
  float sums[kLanes];
  float highest;
};

// Turns one page's scores into weights, of which only [first, last) count.
void AbsorbPage(float* scores, int64_t first, int64_t last, float scale, RunningSoftmax& softmax,
                float* weighted, int64_t width) {
  if (first >= last) {
    std::fill_n(scores, kPagePositions, 0);
    return;
  }
  std::fill(scores, scores + first, -kInfinity);
  std::fill(scores + last, scores + kPagePositions, -kInfinity);
  Floats top = Splat(softmax.highest);
  for (int64_t i = 0; i < kPagePositions; i += kLanes) top = hn::Max(top, Load(scores + i));
  const float highest = MaxOf(top);

  Floats sums = Load(softmax.sums);
  if (highest > softmax.highest) {
    const Floats fade = Exp(Splat((softmax.highest - highest) * scale));
    sums = sums * fade;
    for (int64_t i = 0; i < width; i += kLanes) Store(Load(weighted + i) * fade, weighted + i);
    softmax.highest = highest;
  }
  for (int64_t i = 0; i < kPagePositions; i += kLanes) {
    const Floats weights = Exp((Load(scores + i) - Splat(highest)) * Splat(scale));
    Store(weights, scores + i);
    sums = sums + weights;
  }
  Store(sums, softmax.sums);
}

}  // namespace

void StoreTile(const AttentionShape& shape, const KvLayout& layout, int64_t layer,
               const AttentionInputs& in, const AttentionTile& tile) {
  const auto store = layout.type == KvType::kF16 ? StoreRounded<F16> : StoreRounded<F32>;
  for (int64_t i = tile.first; i < tile.first + tile.count; ++i) {
    const int64_t row = tile.sequence->first_row + i;
    const int64_t position = tile.sequence->first_position + i;
    std::byte* head =
        tile.sequence->pages[position / kPagePositions].get() + layout.HeadAt(layer, tile.kv_head);
    const int64_t slot = position % kPagePositions;
    float* key = in.keys[row] + tile.kv_head * shape.head_size;
    float* value = in.values[row] + tile.kv_head * shape.head_size;
    if (in.rotations.width > 0) Rotate(key, in.rotations[row], shape.head_size);
    if (layout.type == KvType::kQ8) cpu::MixBlocks(key, shape.head_size, 1.0F / kBlock);
    if (!Storable(key, shape.head_size, layout) || !Storable(value, shape.head_size, layout)) {
      // A NaN key fails just the queries that can see it. A NaN value would fail others too,
      // since they multiply it by zero.
      std::fill_n(key, shape.head_size, NAN);
      std::fill_n(value, shape.head_size, 0);
    }
    std::byte* key_place = head + slot * layout.number_bytes;
    std::byte* value_place =
        head + layout.values_offset + slot * layout.number_bytes * layout.padded_head_size;
    if (layout.type == KvType::kQ8) {
      auto* scales = reinterpret_cast<float*>(head + layout.scales_offset);
      scales[slot] = StoreScaled(key, shape.head_size, key_place, kPagePositions);
      scales[kPagePositions + slot] = StoreScaled(value, shape.head_size, value_place, 1);
    } else {
      store(key, shape.head_size, key_place, kPagePositions);
      store(value, shape.head_size, value_place, 1);
    }
  }
}

void AttendTile(const AttentionShape& shape, const KvLayout& layout, int64_t layer,
                const AttentionInputs& in, const AttentionTile& tile, const Rows& out,
                Buffer& scratch, std::vector<const void*>& pointers) {
  const int64_t group = shape.heads / shape.kv_heads;
  const int64_t queries = tile.count * group;
  const int64_t width = layout.padded_head_size;
  const int64_t first_row = tile.sequence->first_row + tile.first;
  const int64_t first_position = tile.sequence->first_position + tile.first;
  const int64_t end_position = in.causal ? first_position + tile.count : tile.sequence->key_count;
  const float* biases = VectorWeights::ValuesOf(in.distance_bias);
  const int64_t reach = shape.bias_reach;
  const bool scaled = layout.type == KvType::kQ8;

  float* scores = scratch.Reserve<float>(queries * (kPagePositions + width + kLanes + 1));
  float* weighted = scores + queries * kPagePositions;
  auto* softmaxes = reinterpret_cast<RunningSoftmax*>(weighted + queries * width);
  std::fill_n(weighted, queries * width, 0);
  pointers.resize(2 * queries);
  for (int64_t q = 0; q < queries; ++q) {
    const int64_t row = first_row + q / group;
    float* query = in.queries[row] + (tile.kv_head * group + q % group) * shape.head_size;
    if (in.rotations.width > 0) Rotate(query, in.rotations[row], shape.head_size);
    if (scaled) cpu::MixBlocks(query, shape.head_size, 1);
    pointers[q] = query;
    pointers[queries + q] = scores + q * kPagePositions;
    softmaxes[q] = {{}, -kInfinity};
  }

  const auto multiply = [scaled](const Product& product) {
    scaled ? cpu::MultiplyBytes(product) : Multiply(product);
  };
  Product keys = {.layout = layout.type == KvType::kF16 ? Layout::kF16 : Layout::kF32,
                  .panels = kPagePositions / kLanes,
                  .columns = shape.head_size,
                  .panel_stride = kLanes * layout.number_bytes,
                  .column_stride = kPagePositions * layout.number_bytes,
                  .inputs = std::span(pointers).first(queries),
                  .out = scores,
                  .out_stride = kPagePositions};
  Product values = {.layout = keys.layout,
                    .panels = width / kLanes,
                    .panel_stride = keys.panel_stride,
                    .column_stride = width * layout.number_bytes,
                    .inputs = std::span(pointers).last(queries),
                    .out = weighted,
                    .out_stride = width,
                    .accumulate = true};
  for (int64_t start = shape.FirstVisible(first_position) / kPagePositions * kPagePositions;
       start < end_position; start += kPagePositions) {
    keys.weights =
        tile.sequence->pages[start / kPagePositions].get() + layout.HeadAt(layer, tile.kv_head);
    const auto* scales = reinterpret_cast<const float*>(keys.weights + layout.scales_offset);
    multiply(keys);
    for (int64_t i = 0, q = 0; i < tile.count; ++i) {
      const int64_t first = std::max<int64_t>(0, shape.FirstVisible(first_position + i) - start);
      const int64_t seen = in.causal ? first_position + i + 1 : end_position;
      const int64_t last = std::min(kPagePositions, seen - start);
      for (; q < (i + 1) * group; ++q) {
        float* own_scores = scores + q * kPagePositions;
        if (scaled) ScalePositions(scales, own_scores);
        if (biases != nullptr) {
          const int64_t head = tile.kv_head * group + q % group;
          const int64_t distance =
              std::clamp(start - first_position - i, -reach, reach + 1 - kPagePositions);
          AddBias(biases + head * (2 * reach + 1) + reach + distance, own_scores);
        }
        AbsorbPage(own_scores, first, last, shape.scale, softmaxes[q], weighted + q * width, width);
        if (scaled) ScalePositions(scales + kPagePositions, own_scores);
      }
    }
    values.weights = keys.weights + layout.values_offset;
    values.columns = std::min(kPagePositions, end_position - start);  // the rest may be stale
    multiply(values);
  }

  for (int64_t q = 0; q < queries; ++q) {
    float* head = out[first_row + q / group] + (tile.kv_head * group + q % group) * shape.head_size;
    const float inverse = 1 / SumOf(Load(softmaxes[q].sums));
    for (int64_t i = 0; i < shape.head_size; ++i) head[i] = weighted[q * width + i] * inverse;
  }
}

}  // namespace mx::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mx::cpu {

HWY_EXPORT(StoreTile);
HWY_EXPORT(AttendTile);

void Attention::Run(const AttentionShape& shape, int64_t layer, const AttentionInputs& in,
                    Rows out) {
  constexpr int64_t kQueriesPerTile = 48;
  const KvLayout layout(shape, kv_type_);
  const int64_t tile_rows = CeilDiv(kQueriesPerTile, shape.heads / shape.kv_heads);

  // Head by head, so that neighbouring tiles find the same keys in cache.
  tiles_.clear();
  bool tiles_are_independent = true;
  for (int64_t head = 0; head < shape.kv_heads; ++head) {
    for (const SequenceRows& sequence : in.sequences) {
      tiles_are_independent = tiles_are_independent && sequence.count <= tile_rows;
      for (int64_t first = 0; first < sequence.count; first += tile_rows) {
        tiles_.push_back({&sequence, first, std::min(tile_rows, sequence.count - first), head});
      }
    }
  }

  const auto run_tiles = [&](bool store, bool attend) {
    crew_.ParallelFor(std::ssize(tiles_), 1, [&](int64_t begin, int64_t end, int hand) {
      for (const AttentionTile& tile : std::span(tiles_).subspan(begin, end - begin)) {
        if (store) HWY_DYNAMIC_DISPATCH(StoreTile)(shape, layout, layer, in, tile);
        if (!attend) continue;
        HWY_DYNAMIC_DISPATCH(AttendTile)
        (shape, layout, layer, in, tile, out, scratch_[hand].floats, scratch_[hand].pointers);
      }
    });
  };
  const bool stores = in.keys.width > 0;
  const bool attends = in.queries.width > 0;
  if (tiles_are_independent || !stores || !attends) return run_tiles(stores, attends);
  run_tiles(/*store=*/true, /*attend=*/false);
  run_tiles(/*store=*/false, /*attend=*/true);
}

}  // namespace mx::cpu
#endif
