// Vector helpers, compiled once for each instruction set.
#if defined(MX_BACKENDS_CPU_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MX_BACKENDS_CPU_SIMD_INL_H
#undef MX_BACKENDS_CPU_SIMD_INL_H
#else
#define MX_BACKENDS_CPU_SIMD_INL_H
#endif

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <numbers>

#include <hwy/highway.h>

#undef MX_UNROLL
#define MX_UNROLL _Pragma("GCC unroll 32")

HWY_BEFORE_NAMESPACE();
namespace mx::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kFloats;
constexpr hn::ScalableTag<int32_t> kInts;
constexpr int64_t kLanes = hn::MaxLanes(kFloats);
constexpr int64_t kVectorBytes = 4 * kLanes;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

using Floats = hn::Vec<decltype(kFloats)>;
using Ints = hn::Vec<decltype(kInts)>;

HWY_INLINE Floats Splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Floats Load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void Store(Floats values, float* to) { hn::StoreU(values, kFloats, to); }
HWY_INLINE float MaxOf(Floats values) { return hn::GetLane(hn::MaxOfLanes(kFloats, values)); }

// Highway's own order of additions on x86 has changed between releases. This one is fixed, so that
// a saved session goes on with the same bits.
template <class Vector>
HWY_INLINE float SumOf(Vector values) {
#if HWY_ARCH_X86 && HWY_TARGET != HWY_SCALAR
  if constexpr (HWY_MAX_LANES_V(Vector) > 1) {
    const hn::Half<hn::DFromV<Vector>> half;
    return SumOf(hn::LowerHalf(half, values) + hn::UpperHalf(half, values));
  }
#endif
  return hn::ReduceSum(hn::DFromV<Vector>(), values);
}

// Magnitudes as integers, which order as the floats do and keep a NaN on top.
HWY_INLINE Ints MagnitudeBits(Floats values) { return hn::BitCast(kInts, hn::Abs(values)); }

// For x up to 0, in half the instructions of Highway's, which also turns NaN into 0. Results near
// the denormals, which are slow, become 0.
HWY_INLINE Floats Exp(Floats x) {
  // Adding this rounds to a whole number, and leaves that in the low bits as a biased exponent.
  const Floats rounder = Splat(0x1.8p23F + 127);
  const Floats exponent = hn::MulAdd(x, Splat(std::numbers::log2e_v<float>), rounder);
  const Floats doublings = exponent - rounder;
  constexpr float kShortLn2 = 0x1.63p-1F;  // its products are exact
  Floats rest = hn::NegMulAdd(doublings, Splat(kShortLn2), x);
  rest = hn::NegMulAdd(doublings, Splat(static_cast<float>(std::numbers::ln2 - kShortLn2)), rest);
  Floats series = Splat(1.0F / 720);
  MX_UNROLL
  for (const float term : {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = hn::MulAdd(series, rest, Splat(term));
  }
  const Floats power = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kInts, exponent)));
  return hn::IfThenZeroElse(x < Splat(-60), series * power);
}

// Interleaving row i with row i + 4, three times over, transposes eight rows of eight.
template <class Bits>
HWY_INLINE void Transpose8x8(const Bits* in, int64_t in_stride, Bits* out, int64_t out_stride) {
  const hn::CappedTag<Bits, 8> eight;
  hn::Vec<decltype(eight)> rows[2][8];
  MX_UNROLL
  for (int i = 0; i < 8; ++i) rows[0][i] = hn::LoadU(eight, in + i * in_stride);
  MX_UNROLL
  for (int n = 0; n < 12; ++n) {
    const auto& from = rows[n / 4 % 2];
    auto& to = rows[1 - n / 4 % 2];
    const int64_t i = n % 4;
    to[2 * i] = InterleaveLower(eight, from[i], from[i + 4]);
    to[2 * i + 1] = InterleaveUpper(eight, from[i], from[i + 4]);
  }
  MX_UNROLL
  for (int i = 0; i < 8; ++i) hn::StoreU(rows[1][i], eight, out + i * out_stride);
}

// The floating-point types that weights and the KV cache are kept in.

struct F32 {
  using Bits = uint32_t;
  static HWY_INLINE Floats Load(const void* from) {
    return hn::LoadU(kFloats, static_cast<const float*>(from));
  }
  static HWY_INLINE void Store(Floats values, void* to) {
    hn::StoreU(values, kFloats, static_cast<float*>(to));
  }
};

struct BF16 {
  using Bits = uint16_t;
  static HWY_INLINE Floats Load(const void* from) {
    const hn::Rebind<hwy::bfloat16_t, decltype(kFloats)> narrow;
    return hn::PromoteTo(kFloats, hn::LoadU(narrow, static_cast<const hwy::bfloat16_t*>(from)));
  }
};

struct F16 {
  using Bits = uint16_t;
  static constexpr hn::Rebind<hwy::float16_t, decltype(kFloats)> kNarrow{};
  // Without conversion instructions, Highway's stand-ins turn overflow and NaN into numbers.
  static constexpr bool kEmulated = HWY_TARGET == HWY_SSE4 || HWY_TARGET >= HWY_EMU128;
  static constexpr float kOverflow = 65536;

  static HWY_INLINE Floats Load(const void* from) {
    return Widen(hn::LoadU(kNarrow, static_cast<const hwy::float16_t*>(from)));
  }

  static HWY_INLINE Floats WidenLowBits(Ints lanes) {
    const hn::Rebind<uint16_t, decltype(kInts)> halves;
    return Widen(hn::BitCast(
        kNarrow, hn::TruncateTo(halves, hn::BitCast(hn::ScalableTag<uint32_t>(), lanes))));
  }

  static HWY_INLINE Floats Widen(hn::Vec<decltype(kNarrow)> narrow) {
    const Floats values = hn::PromoteTo(kFloats, narrow);
    if (!kEmulated) return values;
    return hn::IfThenElse(hn::Abs(values) < Splat(kOverflow), values, hn::NaN(kFloats));
  }

  static HWY_INLINE void Store(Floats values, void* to) {
    if (!kEmulated) {
      return hn::StoreU(hn::DemoteTo(kNarrow, values), kNarrow, static_cast<hwy::float16_t*>(to));
    }
    // Multiplying moves the exponent's bias; then 13 bits are rounded off.
    const Ints capped = hn::Min(MagnitudeBits(values), MagnitudeBits(Splat(kOverflow)));
    const Ints rebiased = MagnitudeBits(hn::BitCast(kFloats, capped) * Splat(0x1p-112F));
    const Ints sign = hn::ShiftRight<16>(hn::BitCast(kInts, values)) & hn::Set(kInts, 0x8000);
    const Ints bits = sign | hn::ShiftRight<13>(rebiased + hn::Set(kInts, 0x1000));
    const hn::Rebind<uint16_t, decltype(kInts)> halves;
    hn::StoreU(hn::DemoteTo(halves, bits), halves, static_cast<uint16_t*>(to));
  }
};

}  // namespace mx::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
