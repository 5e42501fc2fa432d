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

#include <hwy/highway.h>

#include <hwy/contrib/math/math-inl.h>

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
HWY_INLINE float SumOf(Floats values) { return hn::GetLane(hn::SumOfLanes(kFloats, values)); }
HWY_INLINE float MaxOf(Floats values) { return hn::GetLane(hn::MaxOfLanes(kFloats, values)); }

// Magnitudes as integers, which order as the floats do and keep a NaN on top.
HWY_INLINE Ints MagnitudeBits(Floats values) { return hn::BitCast(kInts, hn::Abs(values)); }

// For x up to 80. Results near the denormals, which are slow, become 0.
HWY_INLINE Floats Exp(Floats x) {
  const auto negligible = x < Splat(-60);
  return hn::IfThenZeroElse(negligible, hn::Exp(kFloats, hn::IfThenZeroElse(negligible, x)));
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
  // Highway's stand-in for the conversion instructions treats the top exponent as a number.
  static constexpr bool kEmulated = HWY_TARGET == HWY_SSE4 || HWY_TARGET >= HWY_EMU128;

  static HWY_INLINE Floats Load(const void* from) {
    const Floats values =
        hn::PromoteTo(kFloats, hn::LoadU(kNarrow, static_cast<const hwy::float16_t*>(from)));
    return kEmulated ? hn::IfThenElse(InRange(values), values, hn::NaN(kFloats)) : values;
  }
  static HWY_INLINE void Store(Floats values, void* to) {
    if (kEmulated) values = hn::IfThenElse(InRange(values), values, Splat(65536));
    hn::StoreU(hn::DemoteTo(kNarrow, values), kNarrow, static_cast<hwy::float16_t*>(to));
  }
  static HWY_INLINE hn::Mask<decltype(kFloats)> InRange(Floats values) {
    return hn::Abs(values) < Splat(65536);
  }
};

}  // namespace mx::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
