#include "backends/cpu/row_math.h"

#include <algorithm>
#include <cmath>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/row_math.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/quantized-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mx::cpu::HWY_NAMESPACE {

// The stages of the Hadamard transform that pair lanes of one vector.
HWY_INLINE Floats MixLanes(Floats values) {
  const Ints lane = hn::Iota(kInts, 0);
  MX_UNROLL
  for (int gap = 1; gap < kLanes; gap *= 2) {
    const auto partners = hn::IndicesFromVec(kFloats, lane ^ hn::Set(kInts, gap));
    const auto subtracts = hn::RebindMask(kFloats, hn::TestBit(lane, hn::Set(kInts, gap)));
    values = hn::MulAdd(values, hn::IfThenElse(subtracts, Splat(-1), Splat(1)),
                        hn::TableLookupLanes(values, partners));
  }
  return values;
}

// Lane i of the result is all the lanes of vectors[i], combined.
template <class Combine>
HWY_INLINE Ints ReduceEach(Ints (&vectors)[kLanes], [[maybe_unused]] Combine combine) {
#if HWY_TARGET != HWY_SCALAR
  MX_UNROLL
  for (int64_t count = kLanes / 2; count > 0; count /= 2) {
    MX_UNROLL
    for (int64_t i = 0; i < count; ++i) {
      vectors[i] = combine(hn::ConcatEven(kInts, vectors[2 * i + 1], vectors[2 * i]),
                           hn::ConcatOdd(kInts, vectors[2 * i + 1], vectors[2 * i]));
    }
  }
#endif
  return vectors[0];
}

constexpr int kBlockVectors = kBlock / kLanes;
using BlockOfFloats = Floats[kBlockVectors];

// For each block, the value that goes on the highest level.
HWY_INLINE Floats TopsOf(const BlockOfFloats (&blocks)[kLanes]) {
  // As integers, magnitudes keep their order and a NaN stays on top.
  Ints above[kLanes];
  Ints below[kLanes];
  for (int64_t b = 0; b < kLanes; ++b) {
    above[b] = below[b] = hn::Zero(kInts);
    for (const Floats values : blocks[b]) {
      above[b] = hn::Max(above[b], hn::BitCast(kInts, values));
      below[b] = hn::Max(below[b], hn::BitCast(kInts, values) ^ hn::SignBit(kInts));
    }
  }
  const auto larger = [](Ints a, Ints b) HWY_ATTR { return hn::Max(a, b); };
  const Ints up = ReduceEach(above, larger);
  const Ints down = ReduceEach(below, larger);
  const Floats lesser = hn::BitCast(kFloats, hn::Min(up, down)) * Splat(kInputLevelRatio);
  const Ints magnitude = hn::Max(hn::Max(up, down), MagnitudeBits(lesser));
  return hn::BitCast(kFloats, magnitude | hn::IfThenElseZero(down > up, hn::SignBit(kInts)));
}

// Rounds a block for each lane, so that finding their scales and sums takes whole vectors.
void QuantizeBlocks(const BlockOfFloats (&blocks)[kLanes], std::span<ActivationBlock* const> out) {
  const Floats tops = TopsOf(blocks);
  HWY_ALIGN float stretches[kLanes];
  HWY_ALIGN float scales[kLanes];
  // The reciprocal of anything smaller would overflow.
  Store(hn::IfThenElseZero(hn::Abs(tops) > Splat(1e-30F), Splat(kHighestInputLevel) / tops),
        stretches);
  Store(tops * Splat(1.0F / kHighestInputLevel), scales);

  // Of the first half, of the second, and of their products.
  Ints terms[3][kLanes];
  const hn::Rebind<int8_t, decltype(kInts)> bytes;
  for (size_t b = 0; b < kLanes; ++b) {
    const auto round = [&](int64_t v) HWY_ATTR {
      const Floats scaled = blocks[b][v] * Splat(stretches[b]);
      const Ints levels = hn::NearestInt(hn::IfThenZeroElse(hn::IsNaN(scaled), scaled));
      hn::StoreU(hn::DemoteTo(bytes, levels), bytes, &out[b]->values[v * kLanes]);
      return levels;
    };
    Ints firsts = hn::Zero(kInts);
    Ints seconds = firsts;
    Ints products = firsts;
    for (int v = 0; v < kBlockVectors / 2 && b < out.size(); ++v) {
      const Ints first = round(v);
      const Ints second = round(v + kBlockVectors / 2);
      firsts = firsts + first;
      seconds = seconds + second;
      products = products + hn::Mul(first, second);
    }
    terms[0][b] = firsts;
    terms[1][b] = seconds;
    terms[2][b] = products;
  }
  HWY_ALIGN int32_t sums[3][kLanes];
  for (int i = 0; i < 3; ++i) {
    hn::Store(ReduceEach(terms[i], [](Ints a, Ints b) HWY_ATTR { return a + b; }), kInts, sums[i]);
  }

  for (size_t b = 0; b < out.size(); ++b) {
    const int32_t first = sums[0][b];
    const int32_t second = sums[1][b];
    const int32_t pair_start = -sums[2][b] - kFirstHalfBias * first - kSecondHalfBias * second;
    ActivationBlock& block = *out[b];
    block.scale = scales[b];
    block.offset = -8 * (first + second);
    block.sum = scales[b] * static_cast<float>(first + second);
    block.half_sums = {scales[b] * static_cast<float>(first),
                       scales[b] * static_cast<float>(second)};
    block.pair_starts = {pair_start, pair_start + block.offset};
  }
}

void QuantizeRows(InputForm form, const Rows& in, std::byte* out, int64_t out_stride) {
  BlockOfFloats blocks[kLanes] = {};
  std::array<ActivationBlock*, kLanes> places{};
  size_t count = 0;
  for (int64_t row = 0; row < in.count; ++row) {
    auto* place = reinterpret_cast<ActivationBlock*>(out + row * out_stride);
    for (const float* from = in[row]; from < in[row] + in.width; from += kBlock) {
      for (int v = 0; v < kBlockVectors; ++v) blocks[count][v] = Load(from + v * kLanes);
      if (form == InputForm::kMixed) {
        for (Floats& values : blocks[count]) values = MixLanes(values);
        MixVectors(blocks[count]);
      }
      __builtin_prefetch(&place->pair_starts);
      places[count++] = place++;
      if (count == kLanes) QuantizeBlocks(blocks, std::span(places).first(std::exchange(count, 0)));
    }
  }
  if (count > 0) QuantizeBlocks(blocks, std::span(places).first(count));
}

void MixBlocks(float* values, int64_t count, float scale) {
  for (; count >= kBlock; count -= kBlock, values += kBlock) {
    Floats block[kBlock / kLanes];
    for (int v = 0; v < kBlock / kLanes; ++v)
      block[v] = MixLanes(Load(values + v * kLanes) * Splat(scale));
    MixVectors(block);
    for (int v = 0; v < kBlock / kLanes; ++v) Store(block[v], values + v * kLanes);
  }
}

void AddScaled(const float* in, float scale, int64_t width, float* total) {
  for (int64_t i = 0; i < width; i += kLanes) {
    Store(hn::MulAdd(Load(in + i), Splat(scale), Load(total + i)), total + i);
  }
}

HWY_INLINE Floats Sigmoid(Floats x) {
  const Floats decay = Exp(hn::Neg(hn::Abs(x)));  // never overflows
  return hn::IfThenElse(x < Splat(0), decay, Splat(1)) / (Splat(1) + decay);
}

// The normal distribution's, to 1e-7: formula 7.1.26 of Abramowitz and Stegun.
HWY_INLINE Floats NormalCdf(Floats x) {
  const Floats z = hn::Abs(x) * Splat(0.70710678F);
  const Floats t = Splat(1) / hn::MulAdd(z, Splat(0.3275911F), Splat(1));
  Floats series = Splat(0);
  for (const float term :
       {1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F}) {
    series = (series + Splat(term)) * t;
  }
  const Floats tail = Splat(0.5F) * series * Exp(hn::Neg(z * z));
  return hn::IfThenElse(x < Splat(0), tail, Splat(1) - tail);
}

// What a gate's value is multiplied by.
HWY_INLINE Floats Opening(Activation activation, Floats x) {
  if (activation == Activation::kGatedSilu) return Sigmoid(x);
  if (activation == Activation::kGatedGelu) return NormalCdf(x);
  // (1 + tanh(v)) / 2 is the sigmoid of 2v.
  return Sigmoid(x * hn::MulAdd(x * x, Splat(1.59576912F * 0.044715F), Splat(1.59576912F)));
}

void Activate(Activation activation, const float* gate, const float* up, int64_t width,
              float* out) {
  for (int64_t i = 0; i < width; i += kLanes) {
    const Floats value = Load(up + i);
    if (activation == Activation::kRelu) {
      Store(hn::IfThenZeroElse(value < Splat(0), value), out + i);  // Max would lose a NaN
    } else if (activation == Activation::kClampedSwiglu) {
      const auto capped = [](Floats x) HWY_ATTR {
        return hn::IfThenElse(x > Splat(kSwigluLimit), Splat(kSwigluLimit), x);
      };
      const Floats g = capped(Load(gate + i));
      const Floats u = hn::Neg(capped(hn::Neg(capped(value))));
      Store((u + Splat(1)) * g * Sigmoid(g * Splat(kSwigluSharpness)), out + i);
    } else {
      Store(Load(gate + i) * Opening(activation, Load(gate + i)) * value, out + i);
    }
  }
}

int64_t ListNonzeros(const float* row, int64_t width, int32_t* columns) {
  int64_t count = 0;
  for (int32_t i = 0; i < width; i += kLanes) {
    const auto nonzero = MagnitudeBits(Load(row + i)) > hn::Zero(kInts);
    hn::StoreU(hn::Compress(hn::Iota(kInts, i), nonzero), kInts, columns + count);
    count += static_cast<int64_t>(hn::CountTrue(kInts, nonzero));
  }
  return count;
}

// The vector at `first`, with `filler` past the end of the row.
HWY_INLINE Floats LoadOr(std::span<const float> row, size_t first, float filler) {
  if (first + kLanes <= row.size()) return Load(&row[first]);
  HWY_ALIGN float lanes[kLanes];
  for (size_t i = 0; i < kLanes; ++i) lanes[i] = first + i < row.size() ? row[first + i] : filler;
  return Load(lanes);
}

void Normalize(std::span<const float> row, const float* weight, float epsilon, bool centers,
               float* out) {
  const auto width = static_cast<float>(row.size());
  Floats sums = Splat(0);
  for (size_t i = 0; centers && i < row.size(); i += kLanes) sums = sums + LoadOr(row, i, 0);
  const float mean = centers ? SumOf(sums) / width : 0;
  Floats squares = Splat(0);
  for (size_t i = 0; i < row.size(); i += kLanes) {
    const Floats values = LoadOr(row, i, mean) - Splat(mean);
    squares = hn::MulAdd(values, values, squares);
  }
  const float spread = SumOf(squares) / width;
  // An overflow would otherwise pass for a row of zeros.
  const float scale = std::isfinite(spread) ? 1 / std::sqrt(spread + epsilon) : NAN;
  size_t i = 0;
  for (; i + kLanes <= row.size(); i += kLanes) {
    Store((Load(&row[i]) - Splat(mean)) * Splat(scale) * Load(weight + i), out + i);
  }
  for (; i < row.size(); ++i) out[i] = (row[i] - mean) * scale * weight[i];
}

bool AllFinite(std::span<const float> row) {
  Ints largest = hn::Zero(kInts);
  for (size_t i = 0; i < row.size(); i += kLanes) {
    largest = hn::Max(largest, MagnitudeBits(LoadOr(row, i, 0)));
  }
  return hn::AllTrue(kInts, largest < MagnitudeBits(Splat(kInfinity)));
}

float Highest(std::span<const float> row) {
  Floats highest = Splat(-kInfinity);
  for (size_t i = 0; i < row.size(); i += kLanes) {
    highest = hn::Max(highest, LoadOr(row, i, -kInfinity));
  }
  return MaxOf(highest);
}

float Exponentiate(std::span<const float> row, float highest, float scale, float* out) {
  Floats sum = Splat(0);
  for (size_t i = 0; i < row.size(); i += kLanes) {
    const Floats terms = Exp((LoadOr(row, i, -kInfinity) - Splat(highest)) * Splat(scale));
    sum = sum + terms;
    if (out == nullptr) continue;
    HWY_ALIGN float last[kLanes];
    const bool whole = i + kLanes <= row.size();
    Store(terms, whole ? out + i : last);
    if (!whole) std::copy_n(last, row.size() - i, out + i);
  }
  return SumOf(sum);
}

}  // namespace mx::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mx::cpu {

HWY_EXPORT(QuantizeRows);
HWY_EXPORT(Normalize);
HWY_EXPORT(AddScaled);
HWY_EXPORT(MixBlocks);
HWY_EXPORT(Activate);
HWY_EXPORT(ListNonzeros);
HWY_EXPORT(AllFinite);
HWY_EXPORT(Highest);
HWY_EXPORT(Exponentiate);

void QuantizeRows(InputForm form, const Rows& in, std::byte* out, int64_t out_stride) {
  HWY_DYNAMIC_DISPATCH(QuantizeRows)(form, in, out, out_stride);
}

void Normalize(std::span<const float> row, const float* weight, float epsilon, bool centers,
               float* out) {
  HWY_DYNAMIC_DISPATCH(Normalize)(row, weight, epsilon, centers, out);
}

void MixBlocks(float* values, int64_t count, float scale) {
  HWY_DYNAMIC_DISPATCH(MixBlocks)(values, count, scale);
}

void AddScaled(const float* in, float scale, int64_t width, float* total) {
  HWY_DYNAMIC_DISPATCH(AddScaled)(in, scale, width, total);
}

void Activate(Activation activation, const float* gate, const float* up, int64_t width,
              float* out) {
  HWY_DYNAMIC_DISPATCH(Activate)(activation, gate, up, width, out);
}

int64_t ListNonzeros(const float* row, int64_t width, int32_t* columns) {
  return HWY_DYNAMIC_DISPATCH(ListNonzeros)(row, width, columns);
}

bool AllFinite(std::span<const float> row) { return HWY_DYNAMIC_DISPATCH(AllFinite)(row); }

float Highest(std::span<const float> row) { return HWY_DYNAMIC_DISPATCH(Highest)(row); }

float Exponentiate(std::span<const float> row, float highest, float scale, float* out) {
  return HWY_DYNAMIC_DISPATCH(Exponentiate)(row, highest, scale, out);
}

}  // namespace mx::cpu
#endif
