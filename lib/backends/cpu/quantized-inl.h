// The quantised layouts, and the one primitive that each instruction set supplies for them: the
// dot product of four weight bytes with four activation bytes in every 32-bit lane.
#if defined(MX_BACKENDS_CPU_QUANTIZED_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MX_BACKENDS_CPU_QUANTIZED_INL_H
#undef MX_BACKENDS_CPU_QUANTIZED_INL_H
#else
#define MX_BACKENDS_CPU_QUANTIZED_INL_H
#endif

#include <string_view>

#include "backends/cpu/instruction_set.h"
#include "backends/cpu/layout.h"
#include "backends/cpu/simd-inl.h"

#undef MX_X86
#if HWY_TARGET == HWY_AVX3_DL || HWY_TARGET == HWY_AVX3
#define MX_X86(name) _mm512_##name
#elif HWY_TARGET == HWY_AVX2
#define MX_X86(name) _mm256_##name
#elif HWY_TARGET == HWY_SSE4
#define MX_X86(name) _mm_##name
#endif

HWY_BEFORE_NAMESPACE();
namespace mx::cpu::HWY_NAMESPACE {

// A block is eight steps of four columns.
constexpr int kSteps = 8;

// Byte `index` of each lane, sign-extended.
HWY_INLINE Ints SignedByte(Ints lanes, int index) {
  return hn::ShiftRight<24>(hn::ShiftLeftSame(lanes, 24 - 8 * index));
}

// Sums one block: Start, Add for each step, Finish. Weights of 8 bits are signed; the others are
// unsigned, and within so many bits wherever that matters. Every version is exact.
template <int kBits>
struct BasicDot {
  static HWY_INLINE Ints Prepare(Ints weights) { return weights; }
  static HWY_INLINE Ints Start(int32_t /*offset*/) { return hn::Zero(kInts); }
#ifdef MX_X86
  static HWY_INLINE Ints Widen(Ints pairs) {
    return Ints{MX_X86(madd_epi16)(pairs.raw, MX_X86(set1_epi16)(1))};
  }
  static HWY_INLINE Ints Add(Ints sum, Ints weights, Ints activations) {
    if constexpr (kBits == 4) {  // eight steps of 2 x 15 x 127 fit in 16 bits
      sum.raw = MX_X86(add_epi16)(sum.raw, MX_X86(maddubs_epi16)(weights.raw, activations.raw));
    } else if constexpr (kBits == 7) {
      sum = sum + Widen(Ints{MX_X86(maddubs_epi16)(weights.raw, activations.raw)});
    } else {
      const Ints moved_sign = WithSignOf(activations, weights);
      sum = sum + Widen(Ints{MX_X86(maddubs_epi16)(MX_X86(abs_epi8)(weights.raw), moved_sign.raw)});
    }
    asm("" : "+v"(sum.raw));  // or GCC regroups the sums and spills them
    return sum;
  }
  static HWY_INLINE Ints WithSignOf(Ints bytes, Ints signs) {
#if HWY_TARGET <= HWY_AVX3
    return Ints{_mm512_mask_sub_epi8(bytes.raw, _mm512_movepi8_mask(signs.raw),
                                     _mm512_setzero_si512(), bytes.raw)};
#else
    return Ints{MX_X86(sign_epi8)(bytes.raw, signs.raw)};
#endif
  }
#else
  static HWY_INLINE Ints Widen(Ints sum) { return sum; }
  static HWY_INLINE Ints Add(Ints sum, Ints weights, Ints activations) {
#if HWY_TARGET_IS_NEON
    const int8x16_t left = vreinterpretq_s8_s32(weights.raw);
    const int8x16_t right = vreinterpretq_s8_s32(activations.raw);
    const int16x8_t pairs = vpaddq_s16(vmull_s8(vget_low_s8(left), vget_low_s8(right)),
                                       vmull_high_s8(left, right));  // at most 2 x 128 x 127
    return Ints(vpadalq_s16(sum.raw, pairs));
#else
    for (int i = 0; i < 4; ++i) {
      sum = sum + hn::Mul(SignedByte(weights, i), SignedByte(activations, i));
    }
    return sum;
#endif
  }
#endif
  static HWY_INLINE Ints Finish(Ints sum, int32_t offset) {
    return kBits == 4 ? Widen(sum) + hn::Set(kInts, offset) : sum;
  }
};

// The same with an instruction made for it. Highway has no target for AVX-VNNI or Armv8.2's dot
// product; in assembly, they cannot spread to code that other processors run.
#if HWY_TARGET == HWY_AVX3_DL || HWY_TARGET == HWY_AVX2
template <int kBits>
struct NativeDot {
  // The instruction takes unsigned weights, so bytes are raised by 128, which is 16 offsets.
  static HWY_INLINE Ints Prepare(Ints weights) {
    return kBits < 8 ? weights : weights ^ hn::Set(kInts, static_cast<int32_t>(0x80808080));
  }
  static HWY_INLINE Ints Start(int32_t offset) {
    return kBits < 8 ? hn::Set(kInts, offset) : hn::ShiftLeft<4>(hn::Set(kInts, offset));
  }
  static HWY_INLINE Ints Add(Ints sum, Ints weights, Ints activations) {
#if HWY_TARGET == HWY_AVX2
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(weights.raw), "x"(activations.raw));
#else
    // GCC surrounds the intrinsic with copies of the sum.
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(weights.raw), "v"(activations.raw));
#endif
    return sum;
  }
  static HWY_INLINE Ints Finish(Ints sum, int32_t /*offset*/) { return sum; }
};
#elif HWY_TARGET_IS_NEON
template <int kBits>
struct NativeDot : BasicDot<kBits> {
  static HWY_INLINE Ints Add(Ints sum, Ints weights, Ints activations) {
    asm(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
        : "+w"(sum.raw)
        : "w"(weights.raw), "w"(activations.raw));
    return sum;
  }
};
#endif

#if HWY_TARGET == HWY_AVX3_DL
// Winograd's inner product, for weights of 4 bits: (w1 + a2)(w2 + a1) is w1 a1 + w2 a2, plus a term
// of the weights alone and one of the activations alone. That trades half of the multiplications
// for additions, which AMD's cores run beside them. The sums are still exact.
struct PairedDot {
  static HWY_INLINE Ints AddBytes(Ints a, Ints b) { return Ints{_mm512_add_epi8(a.raw, b.raw)}; }

  // Makes the first operand unsigned and the second signed, and returns what to start from.
  static HWY_INLINE Ints Prepare(Ints (&steps)[kSteps]) {
    Ints product = hn::Zero(kInts);
    MX_UNROLL
    for (int step = 0; step < kSteps / 2; ++step) {
      Ints& second = steps[step + kSteps / 2];
      steps[step] = AddBytes(steps[step], Ints{_mm512_set1_epi8(kFirstHalfBias)});
      second = AddBytes(second, Ints{_mm512_set1_epi8(kSecondHalfBias)});
      product = NativeDot<4>::Add(product, steps[step], second);
    }
    return hn::Neg(product);
  }

  static HWY_INLINE Ints Add(Ints sum, Ints first_weights, Ints second_weights, Ints first_inputs,
                             Ints second_inputs) {
    return NativeDot<4>::Add(sum, AddBytes(first_weights, second_inputs),
                             AddBytes(second_weights, first_inputs));
  }
};
#endif

template <template <int> class DotProduct>
struct DotKind {
  template <int kBits>
  using Of = DotProduct<kBits>;
};

// Calls job(DotKind) with the best that the processor runs.
template <class Job>
HWY_INLINE void WithDot(Job job) {
#if HWY_TARGET == HWY_AVX3_DL
  job(DotKind<NativeDot>());
#elif HWY_TARGET == HWY_AVX2 || HWY_TARGET_IS_NEON
  static const bool native =
      InstructionSet() == std::string_view(HWY_ARCH_X86 ? "avx-vnni" : "neon-dot");
  native ? job(DotKind<NativeDot>()) : job(DotKind<BasicDot>());
#else
  job(DotKind<BasicDot>());
#endif
}

// Weights and activations are both mixed by a 32-point Hadamard transform before rounding. That
// only multiplies their dot product by 32, and spreads an outlier over its block instead of letting
// it set the block's scale. This does the stages that pair one vector with another.
template <int kVectors>
HWY_INLINE void MixVectors(Floats (&vectors)[kVectors]) {
  MX_UNROLL
  for (int gap = 1; gap < kVectors; gap *= 2) {
    MX_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      if ((i & gap) != 0) continue;
      const Floats difference = vectors[i] - vectors[i + gap];
      vectors[i] = vectors[i] + vectors[i + gap];
      vectors[i + gap] = difference;
    }
  }
}

// A block's scale is one byte: a sign, and a code that counts sixteenths of a doubling up from the
// row's base. Both are added as the bits of a float.
constexpr int kCodeShift = 19;
constexpr int32_t kTopCode = 127;

// The byte is the top one of each lane.
HWY_INLINE Floats DecodeScale(Ints top_byte, Ints base) {
  constexpr auto kSignAndCode = static_cast<int32_t>(0x80000000U | kTopCode << kCodeShift);
  const Ints bits = hn::ShiftRight<24 - kCodeShift>(top_byte) & hn::Set(kInts, kSignAndCode);
  return hn::BitCast(kFloats, bits + base);
}

// A mixed weight is scale * (stored value - kZero). A panel is a vector of its rows' bases; then,
// for every four blocks, a vector of their scales and the blocks' values. Each lane of those holds
// a step's four columns; with 4 bits, one step is in the low nibbles and the next in the high.
template <int kBitWidth>
struct Quantized {
  static constexpr int kBits = kBitWidth;
  static constexpr int kZero = kBits == 4 ? 8 : 0;

  // Both count from the start of a panel.
  static constexpr int64_t ValuesAt(int64_t block) {
    return (2 + (block >> 2) + block * kBits) * kVectorBytes;
  }
  static constexpr int64_t ScalesAt(int64_t block) { return ValuesAt(block & ~3) - kVectorBytes; }

  static HWY_INLINE Floats LoadScales(const std::byte* panel, int64_t block) {
    const Ints four = hn::LoadU(kInts, reinterpret_cast<const int32_t*>(panel + ScalesAt(block)));
    return DecodeScale(hn::ShiftLeftSame(four, 24 - 8 * static_cast<int>(block & 3)),
                       hn::LoadU(kInts, reinterpret_cast<const int32_t*>(panel)));
  }

  static HWY_INLINE Ints LoadStep(const std::byte* values, int step) {
    const auto* words = reinterpret_cast<const int32_t*>(values);
    if constexpr (kBits == 8) return hn::LoadU(kInts, words + step * kLanes);
    const Ints both = hn::LoadU(kInts, words + step / 2 * kLanes);
    return (step % 2 == 0 ? both : hn::ShiftRight<4>(both)) & hn::Set(kInts, 0x0F0F0F0F);
  }
};

template <class Format>
concept QuantizedFormat = requires { Format::kBits; };

// Calls Job<Format>::Run(arguments...) with the type that describes `layout`, which must not be
// a checkpoint's own blocks.
template <template <class> class Job, class... Arguments>
void WithFormat(Layout layout, const Arguments&... arguments) {
  switch (layout) {
    case Layout::kF32:
      return Job<F32>::Run(arguments...);
    case Layout::kF16:
      return Job<F16>::Run(arguments...);
    case Layout::kBF16:
      return Job<BF16>::Run(arguments...);
    case Layout::kQ8:
      return Job<Quantized<8>>::Run(arguments...);
    case Layout::kQ4:
      return Job<Quantized<4>>::Run(arguments...);
  }
}

}  // namespace mx::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
