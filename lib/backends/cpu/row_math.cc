#include "backends/cpu/row_math.h"

#include <algorithm>
#include <cmath>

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

template <class Block>
void QuantizeBlocks(const float* in, int64_t width, Block* out) {
  constexpr bool kMixes = std::is_same_v<Block, ActivationBlock>;
  constexpr int kVectors = kBlock / kLanes;
  const hn::Rebind<int8_t, decltype(kInts)> bytes;
  for (const float* end = in + width; in < end; in += kBlock, ++out) {
    Floats block[kVectors];
    for (int v = 0; v < kVectors; ++v)
      block[v] = kMixes ? MixLanes(Load(in + v * kLanes)) : Load(in + v * kLanes);
    if (kMixes) MixVectors(block);
    Ints largest = hn::Zero(kInts);
    for (const Floats values : block) largest = hn::Max(largest, MagnitudeBits(values));
    const Floats magnitude = hn::BitCast(kFloats, hn::MaxOfLanes(kInts, largest));
    // The reciprocal of anything smaller would overflow.
    const Floats stretch = hn::IfThenElseZero(magnitude > Splat(1e-30F), Splat(127) / magnitude);

    Ints halves[] = {hn::Zero(kInts), hn::Zero(kInts)};
    for (int v = 0; v < kVectors; ++v) {
      const Floats scaled = block[v] * stretch;
      const Ints rounded = hn::NearestInt(hn::IfThenZeroElse(hn::IsNaN(scaled), scaled));
      hn::StoreU(hn::DemoteTo(bytes, rounded), bytes, &out->values[v * kLanes]);
      halves[2 * v / kVectors] = halves[2 * v / kVectors] + rounded;
    }
    const int32_t sum = hn::GetLane(hn::SumOfLanes(kInts, halves[0] + halves[1]));
    out->scale = hn::GetLane(magnitude) * (1.0F / 127);
    out->offset = -8 * sum;
    if constexpr (!kMixes) {
      const int32_t first = hn::GetLane(hn::SumOfLanes(kInts, halves[0]));
      out->sum = out->scale * static_cast<float>(sum);
      out->half_sums = {out->scale * static_cast<float>(first),
                        out->scale * static_cast<float>(sum - first)};
    }
  }
}

void QuantizeRow(InputForm form, const float* in, int64_t width, void* out) {
  if (form == InputForm::kMixed)
    return QuantizeBlocks(in, width, static_cast<ActivationBlock*>(out));
  QuantizeBlocks(in, width, static_cast<PlainBlock*>(out));
}

void RmsNorm(const float* in, const float* weight, int64_t width, float epsilon, float* out) {
  Floats squares = Splat(0);
  for (int64_t i = 0; i < width; i += kLanes) {
    squares = hn::MulAdd(Load(in + i), Load(in + i), squares);
  }
  const float mean = SumOf(squares) / static_cast<float>(width);
  // An overflow would otherwise pass for a row of zeros.
  const Floats scale = Splat(std::isfinite(mean) ? 1 / std::sqrt(mean + epsilon) : NAN);
  for (int64_t i = 0; i < width; i += kLanes) {
    Store(Load(in + i) * scale * Load(weight + i), out + i);
  }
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

HWY_EXPORT(QuantizeRow);
HWY_EXPORT(RmsNorm);
HWY_EXPORT(AddScaled);
HWY_EXPORT(MixBlocks);
HWY_EXPORT(Activate);
HWY_EXPORT(ListNonzeros);
HWY_EXPORT(AllFinite);
HWY_EXPORT(Highest);
HWY_EXPORT(Exponentiate);

void QuantizeRow(InputForm form, const float* in, int64_t width, void* out) {
  HWY_DYNAMIC_DISPATCH(QuantizeRow)(form, in, width, out);
}

void RmsNorm(const float* in, const float* weight, int64_t width, float epsilon, float* out) {
  HWY_DYNAMIC_DISPATCH(RmsNorm)(in, weight, width, epsilon, out);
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
