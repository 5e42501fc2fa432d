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

void Rotate(float* HWY_RESTRICT head, int64_t head_size, std::span<const float> rotation) {
  const int64_t half = std::ssize(rotation) / 2;
  head += head_size - 2 * half;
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
    return hn::LoadN(kFloats, from + first, count - first);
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

// scores = cap * tanh(scores / cap)
void CapScores(float cap, float* scores) {
  for (int64_t i = 0; i < kPagePositions; i += kLanes) {
    const Floats decay = Exp(hn::Abs(Load(scores + i)) * Splat(-2 / cap));
    const Floats magnitude = Splat(cap) * (Splat(1) - decay) / (Splat(1) + decay);
    Store(hn::CopySign(magnitude, Load(scores + i)), scores + i);
  }
}

// Lays the first `size` numbers of a page's keys out as its values would be.
template <class Bits>
void ValuesFromKeys(const std::byte* page, int64_t size, int64_t stride, std::byte* out) {
  const auto* keys = reinterpret_cast<const Bits*>(page);
  auto* values = reinterpret_cast<Bits*>(out);
  int64_t i = 0;
  if constexpr (sizeof(Bits) == 2 && kLanes >= 8) {
    for (; i + 8 <= size; i += 8) {
      for (int64_t slot = 0; slot < kPagePositions; slot += 8) {
        Transpose8x8(keys + i * kPagePositions + slot, kPagePositions, values + slot * stride + i,
                     stride);
      }
    }
  }
  for (; i < size; ++i) {
    for (int64_t slot = 0; slot < kPagePositions; ++slot) {
      values[slot * stride + i] = keys[i * kPagePositions + slot];
    }
  }
}

// A query's softmax over some positions.
struct RunningSoftmax {
  float sums[kLanes];
  float highest;
};

// The softmaxes of a tile's queries, each followed by the values that it has weighted.
struct Softmaxes {
  float* data;
  int64_t count;
  int64_t width;

  int64_t stride() const { return SoftmaxFloats(width); }
  RunningSoftmax& operator[](int64_t query) const {
    return *reinterpret_cast<RunningSoftmax*>(data + query * stride());
  }
  float* weighted(int64_t query) const { return data + (query + 1) * stride() - width; }

  void Clear() const {
    std::fill_n(data, count * stride(), 0);
    for (int64_t q = 0; q < count; ++q) (*this)[q].highest = -kInfinity;
  }

  void Absorb(const Softmaxes& next, float scale) const {
    for (int64_t q = 0; q < count; ++q) {
      RunningSoftmax& own = (*this)[q];
      const float highest = std::max(own.highest, next[q].highest);
      const auto fade = [&](float from) HWY_ATTR {
        return from == highest ? Splat(1) : Exp(Splat((from - highest) * scale));
      };
      const Floats own_fade = fade(own.highest);
      const Floats next_fade = fade(next[q].highest);
      const auto mix = [&](float* total, const float* part) HWY_ATTR {
        Store(hn::MulAdd(Load(part), next_fade, Load(total) * own_fade), total);
      };
      mix(own.sums, next[q].sums);
      for (int64_t i = 0; i < width; i += kLanes) mix(weighted(q) + i, next.weighted(q) + i);
      own.highest = highest;
    }
  }
};

// Turns one page's scores into weights, of which only [first, last) count.
void AbsorbPage(float* scores, int64_t first, int64_t last, float scale, RunningSoftmax& softmax,
                float* weighted, int64_t width) {
  if (first >= last) {
    std::fill_n(scores, kPagePositions, 0);
    return;
  }
  if (last - first < kPagePositions) {
    std::fill(scores, scores + first, -kInfinity);
    std::fill(scores + last, scores + kPagePositions, -kInfinity);
  }
  float highest = softmax.highest;
  Floats top = Splat(highest);
  for (int64_t i = 0; i < kPagePositions; i += kLanes) top = hn::Max(top, Load(scores + i));

  Floats sums = Load(softmax.sums);
  if (!hn::AllFalse(kFloats, top > Splat(highest))) {
    highest = MaxOf(top);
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

// The work of one thread on one tile.
class TileAttention {
 public:
  TileAttention(const AttentionCall& call, const AttentionTile& tile, AttentionScratch& scratch)
      : call_(call),
        tile_(tile),
        group_(call.shape.heads / call.shape.kv_heads),
        count_(tile.count * group_),
        width_(call.layout.padded_value_size),
        query_stride_(RoundUp(call.shape.head_size, kLanes)),
        scaled_(call.layout.type == KvType::kQ8),
        scores_(scratch.floats.Reserve<float>(
            count_ * (kPagePositions + query_stride_ + 2 * SoftmaxFloats(width_)))),
        queries_(scores_ + count_ * kPagePositions),
        pointers_(scratch.pointers),
        values_(scratch.values) {}

  // There is room for two.
  Softmaxes Spare(int64_t index) const {
    return At(queries_ + count_ * (query_stride_ + index * SoftmaxFloats(width_)));
  }
  Softmaxes At(float* data) const { return {data, count_, width_}; }

  void PrepareQueries() {
    const int64_t size = call_.shape.head_size;
    pointers_.resize(2 * count_);
    for (int64_t q = 0; q < count_; ++q) {
      float* query = queries_ + q * query_stride_;
      std::copy_n(call_.in.queries[RowOf(q)] + HeadIndex(q) * size, size, query);
      if (call_.in.rotations.width > 0) Rotate(query, size, call_.in.rotations.Row(RowOf(q)));
      if (scaled_) cpu::MixBlocks(query, size, 1);
      pointers_[q] = query;
      pointers_[count_ + q] = scores_ + q * kPagePositions;
    }
  }

  void AttendSegment(int64_t segment, const Softmaxes& softmaxes) const {
    const KvLayout& layout = call_.layout;
    const auto multiply = [&](const Product& product) {
      scaled_ ? cpu::MultiplyBytes(product) : Multiply(product);
    };
    Product keys = {.layout = layout.type == KvType::kF16 ? Layout::kF16 : Layout::kF32,
                    .panels = kPagePositions / kLanes,
                    .columns = call_.shape.head_size,
                    .panel_stride = kLanes * layout.number_bytes,
                    .column_stride = kPagePositions * layout.number_bytes,
                    .inputs = std::span(pointers_).first(count_),
                    .out = scores_,
                    .out_stride = kPagePositions};
    Product values = {.layout = keys.layout,
                      .panels = width_ / kLanes,
                      .panel_stride = keys.panel_stride,
                      .column_stride = ValueStride() * layout.number_bytes,
                      .inputs = std::span(pointers_).last(count_),
                      .out = softmaxes.weighted(0),
                      .out_stride = softmaxes.stride(),
                      .accumulate = true};
    softmaxes.Clear();
    const int64_t end = std::min(tile_.end_key, (segment + 1) * kSegmentPositions);
    for (int64_t start = std::max(tile_.first_key, segment * kSegmentPositions); start < end;
         start += kPagePositions) {
      const std::span<const std::byte> page = PageAt(start);
      const std::span<const std::byte> next =
          PageAt(std::min(start + kPagePositions, tile_.end_key - 1));
      keys.weights = page.data();
      keys.upcoming = next.first(layout.values_offset);
      multiply(keys);
      WeighPage(start, reinterpret_cast<const float*>(page.data() + layout.scales_offset),
                softmaxes);
      values.weights = ValuesOf(page.data());
      values.upcoming = next.subspan(layout.values_offset);
      values.columns = std::min(kPagePositions, end - start);  // the rest may be stale
      multiply(values);
    }
  }

  void WriteOut(const Softmaxes& total) const {
    const float* sinks = VectorWeights::ValuesOf(call_.in.sinks);
    const int64_t size = call_.shape.value_size();
    for (int64_t q = 0; q < count_; ++q) {
      float sum = SumOf(Load(total[q].sums));
      if (sinks != nullptr)
        sum += std::exp(sinks[HeadIndex(q)] - total[q].highest * call_.shape.scale);
      std::transform(total.weighted(q), total.weighted(q) + size,
                     call_.out[RowOf(q)] + HeadIndex(q) * size,
                     [inverse = 1 / sum](float value) { return value * inverse; });
    }
  }

 private:
  int64_t RowOf(int64_t query) const {
    return tile_.sequence->first_row + tile_.first + query / group_;
  }
  int64_t HeadIndex(int64_t query) const { return tile_.kv_head * group_ + query % group_; }
  std::span<const std::byte> PageAt(int64_t position) const {
    return {tile_.sequence->pages[position / kPagePositions].get() +
                call_.layout.HeadAt(call_.layer, tile_.kv_head),
            static_cast<size_t>(call_.layout.head_bytes)};
  }

  // A copy's rows are kept out of each other's cache sets.
  int64_t ValueStride() const { return call_.shape.latent_size > 0 ? RowStride(width_) : width_; }

  const std::byte* ValuesOf(const std::byte* page) const {
    const KvLayout& layout = call_.layout;
    if (call_.shape.latent_size == 0) return page + layout.values_offset;
    auto* values = values_.Reserve<std::byte>(kPagePositions * ValueStride() * layout.number_bytes);
    (layout.type == KvType::kF16
         ? ValuesFromKeys<uint16_t>
         : ValuesFromKeys<uint32_t>)(page, call_.shape.latent_size, ValueStride(), values);
    return values;
  }

  void WeighPage(int64_t start, const float* scales, const Softmaxes& softmaxes) const {
    const AttentionShape& shape = call_.shape;
    const float* biases = VectorWeights::ValuesOf(call_.in.distance_bias);
    const int64_t reach = shape.bias_reach;
    for (int64_t i = 0, q = 0; i < tile_.count; ++i) {
      const int64_t position = tile_.sequence->first_position + tile_.first + i;
      const int64_t first = std::max<int64_t>(0, shape.FirstVisible(position) - start);
      const int64_t seen = call_.in.causal ? position + 1 : tile_.end_key;
      const int64_t last = std::min(kPagePositions, seen - start);
      for (; q < (i + 1) * group_; ++q) {
        float* scores = scores_ + q * kPagePositions;
        if (scaled_) ScalePositions(scales, scores);
        if (biases != nullptr) {
          const int64_t distance = std::clamp(start - position, -reach, reach + 1 - kPagePositions);
          AddBias(biases + HeadIndex(q) * (2 * reach + 1) + reach + distance, scores);
        }
        if (shape.score_cap > 0) CapScores(shape.score_cap / shape.scale, scores);
        AbsorbPage(scores, first, last, shape.scale, softmaxes[q], softmaxes.weighted(q), width_);
        if (scaled_) ScalePositions(scales + kPagePositions, scores);
      }
    }
  }

  const AttentionCall& call_;
  const AttentionTile& tile_;
  int64_t group_;
  int64_t count_;  // of queries
  int64_t width_;
  int64_t query_stride_;
  bool scaled_;
  float* scores_;
  float* queries_;
  std::vector<const void*>& pointers_;
  Buffer& values_;
};

}  // namespace

void StoreTile(const AttentionCall& call, const AttentionTile& tile) {
  const auto& [shape, layout, layer, in, out] = call;
  const auto store = layout.type == KvType::kF16 ? StoreRounded<F16> : StoreRounded<F32>;
  for (int64_t i = tile.first; i < tile.first + tile.count; ++i) {
    const int64_t row = tile.sequence->first_row + i;
    const int64_t position = tile.sequence->first_position + i;
    std::byte* head =
        tile.sequence->pages[position / kPagePositions].get() + layout.HeadAt(layer, tile.kv_head);
    const int64_t slot = position % kPagePositions;
    float* key = in.keys[row] + tile.kv_head * shape.head_size;
    float* value = shape.latent_size > 0 ? key : in.values[row] + tile.kv_head * shape.head_size;
    if (in.rotations.width > 0) Rotate(key, shape.head_size, in.rotations.Row(row));
    if (layout.type == KvType::kQ8) cpu::MixBlocks(key, shape.head_size, 1.0F / kBlock);
    if (!Storable(key, shape.head_size, layout) || !Storable(value, shape.head_size, layout)) {
      // A NaN key fails just the queries that can see it. A NaN value would fail others too,
      // since they multiply it by zero.
      std::fill_n(key, shape.head_size, NAN);
      std::fill_n(value, shape.value_size(), 0);
    }
    std::byte* key_place = head + slot * layout.number_bytes;
    std::byte* value_place =
        head + layout.values_offset + slot * layout.number_bytes * layout.padded_value_size;
    if (layout.type == KvType::kQ8) {
      auto* scales = reinterpret_cast<float*>(head + layout.scales_offset);
      scales[slot] = StoreScaled(key, shape.head_size, key_place, kPagePositions);
      scales[kPagePositions + slot] = StoreScaled(value, shape.head_size, value_place, 1);
    } else {
      store(key, shape.head_size, key_place, kPagePositions);
      if (shape.latent_size == 0) store(value, shape.head_size, value_place, 1);
    }
  }
}

void AttendSegment(const AttentionCall& call, const AttentionTile& tile, int64_t segment,
                   AttentionScratch& scratch) {
  TileAttention attention(call, tile, scratch);
  attention.PrepareQueries();
  attention.AttendSegment(segment, attention.At(tile.DoneSegment(segment)));
}

void AttendTile(const AttentionCall& call, const AttentionTile& tile, AttentionScratch& scratch) {
  TileAttention attention(call, tile, scratch);
  const bool done = tile.done_segments != nullptr;
  if (!done) attention.PrepareQueries();
  const auto softmaxes_of = [&](int64_t segment, int64_t spare) {
    if (done) return attention.At(tile.DoneSegment(segment));
    attention.AttendSegment(segment, attention.Spare(spare));
    return attention.Spare(spare);
  };
  const Softmaxes total = softmaxes_of(tile.first_segment(), 0);
  for (int64_t segment = tile.first_segment() + 1; segment < tile.end_segment(); ++segment) {
    total.Absorb(softmaxes_of(segment, 1), call.shape.scale);
  }
  attention.WriteOut(total);
}

}  // namespace mx::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mx::cpu {

HWY_EXPORT(StoreTile);
HWY_EXPORT(AttendSegment);
HWY_EXPORT(AttendTile);

bool Attention::CutIntoTiles(const AttentionCall& call) {
  constexpr int64_t kQueriesPerTile = 48;
  const AttentionShape& shape = call.shape;
  const int64_t tile_rows = CeilDiv(kQueriesPerTile, shape.heads / shape.kv_heads);

  // Head by head, so that neighbouring tiles find the same keys in cache.
  tiles_.clear();
  for (int64_t head = 0; head < shape.kv_heads; ++head) {
    for (const SequenceRows& sequence : call.in.sequences) {
      for (int64_t first = 0; first < sequence.count; first += tile_rows) {
        const int64_t count = std::min(tile_rows, sequence.count - first);
        const int64_t position = sequence.first_position + first;
        tiles_.push_back({&sequence, first, count, head,
                          shape.FirstVisible(position) / kPagePositions * kPagePositions,
                          call.in.causal ? position + count : sequence.key_count});
      }
    }
  }
  return std::ranges::all_of(tiles_, [](const AttentionTile& tile) { return tile.first == 0; });
}

bool Attention::CutIntoSegments(const AttentionCall& call) {
  constexpr int64_t kTilesPerThread = 4;
  segments_.clear();
  if (crew_.size() == 1 || std::ssize(tiles_) >= kTilesPerThread * crew_.size()) return false;
  int64_t floats = 0;
  for (AttentionTile& tile : tiles_) {
    tile.segment_floats = tile.count * call.shape.heads / call.shape.kv_heads *
                          SoftmaxFloats(call.layout.padded_value_size);
    for (int64_t segment = tile.first_segment(); segment < tile.end_segment(); ++segment) {
      segments_.push_back({&tile, segment});
      floats += tile.segment_floats;
    }
  }
  if (segments_.size() == tiles_.size()) return false;
  auto* next = done_segments_.Reserve<float>(floats);
  for (AttentionTile& tile : tiles_) {
    tile.done_segments = next;
    next = tile.DoneSegment(tile.end_segment());
  }
  return true;
}

void Attention::Run(const AttentionShape& shape, int64_t layer, const AttentionInputs& in,
                    Rows out) {
  const AttentionCall call = {shape, KvLayout(shape, kv_type_), layer, in, out};
  const auto run_tiles = [&](bool store, bool attend) {
    crew_.ParallelFor(std::ssize(tiles_), 1, [&](int64_t begin, int64_t end, int hand) {
      for (const AttentionTile& tile : std::span(tiles_).subspan(begin, end - begin)) {
        if (store) HWY_DYNAMIC_DISPATCH(StoreTile)(call, tile);
        if (attend) HWY_DYNAMIC_DISPATCH(AttendTile)(call, tile, scratch_[hand]);
      }
    });
  };
  const bool stores = in.keys.width > 0;
  const bool attends = in.queries.width > 0;
  const bool independent = CutIntoTiles(call);
  const bool segmented = attends && CutIntoSegments(call);
  if (!attends || (independent && !segmented)) return run_tiles(stores, attends);

  if (stores) run_tiles(/*store=*/true, /*attend=*/false);
  if (segmented) {
    crew_.ParallelFor(std::ssize(segments_), 1, [&](int64_t begin, int64_t end, int hand) {
      for (const auto& [tile, segment] : std::span(segments_).subspan(begin, end - begin)) {
        HWY_DYNAMIC_DISPATCH(AttendSegment)(call, *tile, segment, scratch_[hand]);
      }
    });
  }
  run_tiles(/*store=*/false, /*attend=*/true);
}

}  // namespace mx::cpu
#endif
