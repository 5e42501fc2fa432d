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

void QuantizeRow(const float* in, int64_t width, ActivationBlock* out) {
  constexpr int kVectors = kBlock / kLanes;
  const hn::Rebind<int8_t, decltype(kInts)> bytes;
  for (const float* end = in + width; in < end; in += kBlock, ++out) {
    Floats mixed[kVectors];
    for (int v = 0; v < kVectors; ++v) mixed[v] = MixLanes(Load(in + v * kLanes));
    MixVectors(mixed);
    Ints largest = hn::Zero(kInts);
    for (const Floats values : mixed) largest = hn::Max(largest, MagnitudeBits(values));
    const Floats magnitude = hn::BitCast(kFloats, hn::MaxOfLanes(kInts, largest));
    // The reciprocal of anything smaller would overflow.
    const Floats stretch = hn::IfThenElseZero(magnitude > Splat(1e-30F), Splat(127) / magnitude);

    Ints sum = hn::Zero(kInts);
    for (int v = 0; v < kVectors; ++v) {
      const Floats scaled = mixed[v] * stretch;
      const Ints rounded = hn::NearestInt(hn::IfThenZeroElse(hn::IsNaN(scaled), scaled));
      hn::StoreU(hn::DemoteTo(bytes, rounded), bytes, &out->values[v * kLanes]);
      sum = sum + rounded;
    }
    out->scale = hn::GetLane(magnitude) * (1.0F / 127);
    out->offset = -8 * hn::GetLane(hn::SumOfLanes(kInts, sum));
  }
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

void AddScaled(const float* in, float scale, int64_t width, float* total) {
  for (int64_t i = 0; i < width; i += kLanes) {
    Store(hn::MulAdd(Load(in + i), Splat(scale), Load(total + i)), total + i);
  }
}

void GatedSilu(const float* gate, const float* up, int64_t width, float* out) {
  for (int64_t i = 0; i < width; i += kLanes) {
    const Floats x = Load(gate + i);
    const Floats decay = Exp(hn::Neg(hn::Abs(x)));  // never overflows
    const Floats sigmoid = hn::IfThenElse(x < Splat(0), decay, Splat(1)) / (Splat(1) + decay);
    Store(x * sigmoid * Load(up + i), out + i);
  }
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
HWY_EXPORT(GatedSilu);
HWY_EXPORT(AllFinite);
HWY_EXPORT(Highest);
HWY_EXPORT(Exponentiate);

void QuantizeRow(const float* in, int64_t width, ActivationBlock* out) {
  HWY_DYNAMIC_DISPATCH(QuantizeRow)(in, width, out);
}

void RmsNorm(const float* in, const float* weight, int64_t width, float epsilon, float* out) {
  HWY_DYNAMIC_DISPATCH(RmsNorm)(in, weight, width, epsilon, out);
}

void AddScaled(const float* in, float scale, int64_t width, float* total) {
  HWY_DYNAMIC_DISPATCH(AddScaled)(in, scale, width, total);
}

void GatedSilu(const float* gate, const float* up, int64_t width, float* out) {
  HWY_DYNAMIC_DISPATCH(GatedSilu)(gate, up, width, out);
}

bool AllFinite(std::span<const float> row) { return HWY_DYNAMIC_DISPATCH(AllFinite)(row); }

float Highest(std::span<const float> row) { return HWY_DYNAMIC_DISPATCH(Highest)(row); }

float Exponentiate(std::span<const float> row, float highest, float scale, float* out) {
  return HWY_DYNAMIC_DISPATCH(Exponentiate)(row, highest, scale, out);
}

}  // namespace mx::cpu
#endif
