#include "backends/cpu/pack.h"

#include <algorithm>
#include <array>

#include "base/memory.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/pack.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/quantized-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mx::cpu::HWY_NAMESPACE {
namespace {

// One panel's rows as they are stored, and where they go.
struct Panel {
  const std::byte* stored;
  int64_t rows;
  int64_t columns;
  Layout layout;
  std::byte* out;
};

// One block of a panel: a vector for each column, with a row in each lane.
using Block = Floats[kBlock];

template <class Bits>
void InterleaveBlock(const Panel& panel, int64_t first_column, Bits* HWY_RESTRICT out) {
  const Bits* HWY_RESTRICT in = reinterpret_cast<const Bits*>(panel.stored) + first_column;
  const int64_t columns = std::min(kBlock, panel.columns - first_column);
  if (columns < kBlock || panel.rows < kLanes) std::fill_n(out, kBlock * kLanes, 0);
  for (int64_t row = 0; row < panel.rows; ++row) {
    for (int64_t c = 0; c < columns; ++c) out[c * kLanes + row] = in[row * panel.columns + c];
  }
}

HWY_INLINE Floats Reciprocal(Floats values) {
  return hn::IfThenZeroElse(values == Splat(0), Splat(1) / values);
}

template <int kBits>
HWY_INLINE Floats NearestLevel(Floats scaled) {
  constexpr float kLowest = kBits == 4 ? -8 : -127;
  constexpr float kHighest = kBits == 4 ? 7 : 127;
  return hn::Round(hn::Min(hn::Max(scaled, Splat(kLowest)), Splat(kHighest)));
}

// Plain 4-bit rounding puts the largest weight on level -8. Trying nearby levels for it, each with
// its least-squares scale, lowers the error at no cost in size.
Floats SearchScale4(const Block& block, Floats extreme) {
  Floats best_scale = extreme * Splat(-0.125F);
  Floats best_fit = Splat(0);
  const Floats inverse = Reciprocal(extreme);
  for (const float level : {-8.0F, -7.0F, -7.5F, -8.5F, -9.0F}) {
    const Floats stretch = inverse * Splat(level);
    Floats agreement = Splat(0);
    Floats energy = Splat(0);
    for (const Floats weight : block) {
      const Floats rounded = NearestLevel<4>(weight * stretch);
      agreement = hn::MulAdd(weight, rounded, agreement);
      energy = hn::MulAdd(rounded, rounded, energy);
    }
    const Floats scale = agreement * Reciprocal(energy);
    const auto better = scale * agreement > best_fit;
    best_fit = hn::IfThenElse(better, scale * agreement, best_fit);
    best_scale = hn::IfThenElse(better, scale, best_scale);
  }
  return best_scale;
}

template <int kBits>
Floats ChooseScale(const Block& block) {
  Ints largest = hn::Zero(kInts);
  Floats highest = Splat(0);
  for (const Floats weight : block) {
    largest = hn::Max(largest, MagnitudeBits(weight));
    highest = hn::Max(highest, weight);
  }
  const Floats magnitude = hn::BitCast(kFloats, largest);
  if constexpr (kBits == 8) return magnitude / Splat(127);
  return SearchScale4(block, hn::IfThenElse(highest == magnitude, magnitude, hn::Neg(magnitude)));
}

template <class Format>
void QuantizeBlock(const Block& block, int64_t index, std::byte* panel) {
  constexpr int kBits = Format::kBits;
  std::byte* scales = panel + Format::ScalesAt(index);
  F16::Store(ChooseScale<kBits>(block), scales);
  const Floats inverse = Reciprocal(F16::Load(scales));

  constexpr int kPerWord = 32 / kBits;
  auto* words = reinterpret_cast<int32_t*>(panel + Format::ValuesAt(index));
  for (int word = 0; word < kBits; ++word) {
    Ints bits = hn::Zero(kInts);
    MX_UNROLL
    for (int i = 0; i < kPerWord; ++i) {
      const Floats level = NearestLevel<kBits>(block[word * kPerWord + i] * inverse);
      const Ints value = hn::NearestInt(level + Splat(Format::kZero));
      bits =
          bits | hn::ShiftLeftSame(value & hn::Set(kInts, (1 << kBits) - 1), i % 4 * 8 + i / 4 * 4);
    }
    hn::StoreU(bits, kInts, words + word * kLanes);
  }
}

template <class Stored>
void PackPanelFrom(const Panel& panel) {
  using Bits = typename Stored::Bits;
  for (int64_t column = 0; column < panel.columns; column += kBlock) {
    if (!IsQuantized(panel.layout)) {
      InterleaveBlock(panel, column, reinterpret_cast<Bits*>(panel.out) + column * kLanes);
      continue;
    }
    HWY_ALIGN Bits interleaved[kBlock * kLanes];
    InterleaveBlock(panel, column, interleaved);
    Block block;
    for (int64_t c = 0; c < kBlock; ++c) block[c] = Stored::Load(interleaved + c * kLanes);
    if (panel.layout == Layout::kQ8) {
      QuantizeBlock<Quantized<8>>(block, column / kBlock, panel.out);
    } else {
      QuantizeBlock<Quantized<4>>(block, column / kBlock, panel.out);
    }
  }
}

template <class Format>
struct UnpackAs {
  static Floats Column(const std::byte* panel, int64_t column) {
    if constexpr (QuantizedFormat<Format>) {
      const int64_t block = column / kBlock;
      const int within = static_cast<int>(column % kBlock);
      const Ints step = Format::LoadStep(panel + Format::ValuesAt(block), within / 4);
      const Ints level = SignedByte(step, within % 4) - hn::Set(kInts, Format::kZero);
      return hn::ConvertTo(kFloats, level) * F16::Load(panel + Format::ScalesAt(block));
    } else {
      return Format::Load(reinterpret_cast<const typename Format::Bits*>(panel) + column * kLanes);
    }
  }

  static void Run(const PackedMatrix& matrix, int64_t row, float* out) {
    const std::byte* panel = matrix.data + row / kLanes * kLanes * matrix.row_bytes();
    for (int64_t column = 0; column < RoundUp(matrix.columns, kBlock); ++column) {
      HWY_ALIGN float lanes[kLanes];
      Store(Column(panel, column), lanes);
      out[column] = lanes[row % kLanes];
    }
  }
};

}  // namespace

void PackRows(const MatrixSource& source, const std::byte* stored, Layout layout, std::byte* out) {
  for (int64_t row = 0; row < source.rows; row += kLanes) {
    const Panel panel = {stored + row * source.row_bytes(), std::min(kLanes, source.rows - row),
                         source.columns, layout, out + row * RowBytes(layout, source.columns)};
    if (source.type == DType::kF32) PackPanelFrom<F32>(panel);
    if (source.type == DType::kF16) PackPanelFrom<F16>(panel);
    if (source.type == DType::kBF16) PackPanelFrom<BF16>(panel);
  }
}

void UnpackOneRow(const PackedMatrix& matrix, int64_t row, float* out) {
  WithFormat<UnpackAs>(matrix.layout, matrix, row, out);
}

}  // namespace mx::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mx::cpu {

HWY_EXPORT(PackRows);
HWY_EXPORT(UnpackOneRow);

void Pack(const MatrixSource& source, const PackedMatrix& matrix, const Crew& crew) {
  // Small enough that the rows are still in cache when they are packed.
  constexpr int64_t kReadBytes = 96 << 10;
  const int64_t lanes = PanelRows();
  const int64_t strip = std::max<int64_t>(1, kReadBytes / source.row_bytes() / lanes) * lanes;
  crew.ParallelFor(source.rows, strip, [&](int64_t begin, int64_t end, int) {
    const Buffer stored(std::min(strip, end - begin) * source.row_bytes());
    for (int64_t row = begin; row < end; row += strip) {
      const MatrixSource part = source.Slice(row, std::min(strip, end - row));
      part.Read(stored.data());
      HWY_DYNAMIC_DISPATCH(PackRows)
      (part, stored.data(), matrix.layout, matrix.data + row * matrix.row_bytes());
    }
  });
}

void UnpackRow(const PackedMatrix& matrix, int64_t row, float* out) {
  HWY_DYNAMIC_DISPATCH(UnpackOneRow)(matrix, row, out);
}

}  // namespace mx::cpu
#endif
