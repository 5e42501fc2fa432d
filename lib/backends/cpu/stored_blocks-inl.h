// A panel's blocks, as the integer kernels read them.
#if defined(MX_BACKENDS_CPU_STORED_BLOCKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MX_BACKENDS_CPU_STORED_BLOCKS_INL_H
#undef MX_BACKENDS_CPU_STORED_BLOCKS_INL_H
#else
#define MX_BACKENDS_CPU_STORED_BLOCKS_INL_H
#endif

#include "backends/cpu/quantized-inl.h"
#include "checkpoint/blocks.h"

HWY_BEFORE_NAMESPACE();
namespace mx::cpu::HWY_NAMESPACE {

HWY_INLINE Ints LoadWord(const std::byte* words, int64_t index) {
  return hn::LoadU(kInts, reinterpret_cast<const int32_t*>(words + index * kVectorBytes));
}

struct Groups {
  Floats scale;
  Floats min;
};

// What the arithmetic on a block depends on, once its levels are bytes.
struct BlockKind {
  int dot_bits;  // for BasicDot
  int groups;
  // Otherwise the levels are signed, or have the zero that ActivationBlock::offset repays.
  bool has_min;

  static constexpr BlockKind Of(const Scheme& scheme) {
    constexpr bool kWideCostsMore = HWY_ARCH_X86 && HWY_TARGET != HWY_AVX3_DL;
    if (scheme.is_signed()) return {8, 1, false};
    return {scheme.bits > 4 && kWideCostsMore ? 7 : 4, scheme.groups(), scheme.zero != 8};
  }
};

// One of a checkpoint's own. Their panel is its rows' common form (see dtype.h), interleaved word
// by word.
template <DType kType>
class StoredBlock {
 public:
  static constexpr Scheme kScheme = InfoOf(kType).scheme;
  static constexpr BlockKind kKind = BlockKind::Of(kScheme);

  HWY_INLINE StoredBlock(const std::byte* panel, int64_t block)
      : index_(static_cast<int>(block & (kRunBlocks - 1))),
        header_(panel + (block >> 3) * SplitWords(kScheme, kRunBlocks * kBlock) * kVectorBytes),
        levels_(header_ +
                (kScheme.header_words() + int64_t{index_} * kScheme.bits) * kVectorBytes) {}

  HWY_INLINE Ints Step(int step) const {
    constexpr int kLow = LowPlaneBits(kScheme.bits);
    Ints levels = Plane<kLow, 0>(levels_, step);
    if constexpr (kScheme.bits > kLow) {
      levels = levels | Plane<kScheme.bits - kLow, kLow>(levels_ + kLow * kVectorBytes, step);
    }
    if constexpr (kScheme.codebook != Codebook::kNone) levels = LookUp(levels);
    return levels;
  }

  // As GroupOf, but with the scheme's zero in the min.
  HWY_INLINE Groups Group(int half) const {
    constexpr Scales kScales = kScheme.scales;
    const int pair = 4 + 2 * index_;
    const auto with_zero = [](Floats scale)
                               HWY_ATTR { return Groups{scale, scale * Splat(kScheme.zero)}; };
    if constexpr (kScales == Scales::kF16) {
      return with_zero(Half(index_));
    } else if constexpr (kScales == Scales::kF16AndMin) {
      return {Half(2 * index_), hn::Neg(Half(2 * index_ + 1))};
    } else if constexpr (kScales == Scales::kF16AndZero) {
      return {Half(index_), Half(index_) * Byte(16 + index_)};
    } else if constexpr (kScales == Scales::kPowerOfTwo) {
      const Ints exponent = hn::ShiftRight<1>(AtTop(index_)) & hn::Set(kInts, 0x7F800000);
      return with_zero(hn::BitCast(kFloats, exponent) * Splat(0.5F));
    } else if constexpr (kScales == Scales::kByte) {
      return with_zero(Half(0) * Byte(4 + index_));
    } else if constexpr (kScales == Scales::kByteAndMin) {
      return {Half(0) * Byte(pair), Half(1) * Byte(pair + 1)};
    } else if constexpr (kScales == Scales::kBytePerHalf) {
      return with_zero(Half(0) * Byte(pair + half));
    } else {
      const Ints both = AtTop(pair + half);
      return {Half(0) * hn::ConvertTo(kFloats, hn::ShiftRight<24>(both) & hn::Set(kInts, 15)),
              Half(1) * hn::ConvertTo(kFloats, hn::ShiftRight<28>(both) & hn::Set(kInts, 15))};
    }
  }

 private:
  // A step's bits from one plane, moved to bit kTo of each byte.
  template <int kWidth, int kTo>
  static HWY_INLINE Ints Plane(const std::byte* words, int step) {
    const Ints word = LoadWord(words, step % kWidth);
    if constexpr (kWidth == 8) return word;
    const int from = step / kWidth * kWidth;
    constexpr auto kMask = static_cast<int32_t>((((1U << kWidth) - 1) << kTo) * 0x01010101U);
    return (from >= kTo ? hn::ShiftRightSame(word, from - kTo)
                        : hn::ShiftLeftSame(word, kTo - from)) &
           hn::Set(kInts, kMask);
  }

  static HWY_INLINE Ints LookUp(Ints codes) {
    alignas(16) static constexpr std::array<int8_t, 16> kTable = LevelsOf(kScheme.codebook);
#if HWY_TARGET == HWY_SCALAR
    auto bytes = std::bit_cast<std::array<int8_t, 4>>(hn::GetLane(codes));
    for (int8_t& byte : bytes) byte = kTable[byte];
    return hn::Set(kInts, std::bit_cast<int32_t>(bytes));
#else
    const hn::Repartition<int8_t, decltype(kInts)> bytes;
    return hn::TableLookupBytes(hn::LoadDup128(bytes, kTable.data()), codes);
#endif
  }

  HWY_INLINE Ints AtTop(int byte) const {
    return hn::ShiftLeftSame(LoadWord(header_, byte >> 2), 24 - 8 * (byte & 3));
  }
  HWY_INLINE Floats Byte(int index) const {
    return hn::ConvertTo(kFloats, hn::ShiftRight<24>(AtTop(index)));
  }
  HWY_INLINE Floats Half(int index) const {
    return F16::WidenLowBits(hn::ShiftRightSame(LoadWord(header_, index >> 1), 16 * (index & 1)));
  }

  int index_;
  const std::byte* header_;
  const std::byte* levels_;
};

template <int kBits>
class MixedBlock {
 public:
  static constexpr BlockKind kKind = {kBits, 1, false};

  HWY_INLINE MixedBlock(const std::byte* panel, int64_t block) : panel_(panel), block_(block) {}

  HWY_INLINE Ints Step(int step) const {
    return Format::LoadStep(panel_ + Format::ValuesAt(block_), step);
  }
  HWY_INLINE Groups Group(int /*half*/) const {
    return {Format::LoadScales(panel_, block_), Splat(0)};
  }

 private:
  using Format = Quantized<kBits>;

  const std::byte* panel_;
  int64_t block_;
};

// A block with its levels as bytes, ready for its dot product, and its scales as floats. Several
// inputs share the work of opening it, and all types of a kind share their kernels.
template <BlockKind kOfKind, bool kForPairedDot>
class OpenBlock {
 public:
  static constexpr BlockKind kKind = kOfKind;
  static constexpr bool kPaired = kForPairedDot;
  static constexpr int kGroupVectors = kKind.has_min ? 2 : 1;
  static constexpr int kPairStartAt = kSteps + kKind.groups * kGroupVectors;
  static constexpr int64_t kBytes = (kPairStartAt + (kPaired ? 1 : 0)) * kVectorBytes;

  HWY_INLINE OpenBlock(const std::byte* panel, int64_t block) : words_(panel + block * kBytes) {}

  HWY_INLINE Ints Step(int step) const { return LoadWord(words_, step); }
  HWY_INLINE Ints PairStart() const { return LoadWord(words_, kPairStartAt); }
  HWY_INLINE Groups Group(int half) const {
    const int at = kSteps + half * kGroupVectors;
    return {hn::BitCast(kFloats, LoadWord(words_, at)),
            hn::BitCast(kFloats, LoadWord(words_, at + kGroupVectors - 1))};
  }

  template <class Dot, class Closed>
  static HWY_INLINE void Write(const Closed& block, std::byte* to) {
    const auto store = [to](int index, auto word) HWY_ATTR {
      Store(hn::BitCast(kFloats, word), reinterpret_cast<float*>(to + index * kVectorBytes));
    };
    Ints steps[kSteps];
    MX_UNROLL
    for (int step = 0; step < kSteps; ++step) steps[step] = Dot::Prepare(block.Step(step));
#if HWY_TARGET == HWY_AVX3_DL
    if (kPaired) store(kPairStartAt, PairedDot::Prepare(steps));
#endif
    MX_UNROLL
    for (int step = 0; step < kSteps; ++step) store(step, steps[step]);
    MX_UNROLL
    for (int half = 0; half < kKind.groups; ++half) {
      const Groups group = block.Group(half);
      store(kSteps + half * kGroupVectors, group.scale);
      if (kKind.has_min) store(kSteps + half * kGroupVectors + 1, group.min);
    }
  }

 private:
  const std::byte* words_;
};

// The format of a panel of any kind of block.
template <class BlockType, class DotProduct>
struct PanelOf {
  using Block = BlockType;
  using Dot = typename DotProduct::template Of<Block::kKind.dot_bits>;
  template <bool kPaired>
  using Opened = PanelOf<OpenBlock<Block::kKind, kPaired>, DotProduct>;

  static constexpr bool kOpen = requires { Block::kPaired; };
  static constexpr bool kPaired = requires { requires Block::kPaired; };
  static constexpr bool kCanPair = HWY_TARGET == HWY_AVX3_DL && Block::kKind.dot_bits == 4 &&
                                   Block::kKind.groups == 1 &&
                                   !requires { requires Block::kScheme.bits > 4; };
};

template <class Format>
concept BlockFormat = requires { typename Format::Block; };

template <template <class> class Job, class Dot, class... Arguments>
void WithBlocksAndDot(Layout layout, const Arguments&... arguments) {
  if (layout == Layout::kQ8) return Job<PanelOf<MixedBlock<8>, Dot>>::Run(arguments...);
  if (layout == Layout::kQ4) return Job<PanelOf<MixedBlock<4>, Dot>>::Run(arguments...);
  constexpr auto kFirst = static_cast<size_t>(DType::kQ4Zero);
  static constexpr auto kJobs = []<size_t... kIndex>(std::index_sequence<kIndex...>) {
    return std::array{&Job<PanelOf<StoredBlock<static_cast<DType>(kFirst + kIndex)>, Dot>>::Run...};
  }(std::make_index_sequence<kDTypes.size() - kFirst>());
  kJobs[static_cast<size_t>(layout) - kFirst](arguments...);
}

// As WithFormat, for a layout that has blocks.
template <template <class> class Job, class... Arguments>
void WithBlocks(Layout layout, const Arguments&... arguments) {
  WithDot([&]<class Dot>(Dot) { WithBlocksAndDot<Job, Dot>(layout, arguments...); });
}

}  // namespace mx::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
