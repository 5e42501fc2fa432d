#include "backends/cpu/pack.h"

#include <algorithm>
#include <span>
#include <vector>

#include "base/memory.h"
#include "checkpoint/blocks.h"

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
  if constexpr (sizeof(Bits) == 2 && kLanes >= 8) {
    if (columns == kBlock && panel.rows == kLanes) {
      for (int64_t row = 0; row < kLanes; row += 8) {
        for (int64_t c = 0; c < kBlock; c += 8) {
          Transpose8x8(in + row * panel.columns + c, panel.columns, out + c * kLanes + row, kLanes);
        }
      }
      return;
    }
  }
  std::fill_n(out, kBlock * kLanes, 0);
  for (int64_t row = 0; row < panel.rows; ++row) {
    for (int64_t c = 0; c < columns; ++c) out[c * kLanes + row] = in[row * panel.columns + c];
  }
}

template <int kBits>
HWY_INLINE Floats NearestLevel(Floats scaled) {
  constexpr float kLowest = kBits == 4 ? -8 : -127;
  constexpr float kHighest = kBits == 4 ? 7 : 127;
  return hn::Round(hn::Min(hn::Max(scaled, Splat(kLowest)), Splat(kHighest)));
}

// The bits of the scale that puts a weight of this magnitude on `level`.
HWY_INLINE Ints ScaleBits(Ints magnitude, float level) {
  return MagnitudeBits(hn::BitCast(kFloats, magnitude) * Splat(1 / level));
}

// Returns the scale's byte at the top of each lane. Plain rounding would put the largest weight on
// the lowest level; trying the codes around that one finds a scale with less error.
template <int kBits>
Ints ChooseScale(const Block& block, Ints base) {
  constexpr int kFirstTry = kBits == 4 ? -2 : 0;
  constexpr int kLastTry = kBits == 4 ? 3 : 1;
  Ints largest = hn::Zero(kInts);
  Floats highest = Splat(0);
  for (const Floats weight : block) {
    largest = hn::Max(largest, MagnitudeBits(weight));
    highest = hn::Max(highest, weight);
  }
  const Ints sign =
      hn::IfThenElseZero(MagnitudeBits(highest) == largest, hn::Set(kInts, INT32_MIN));
  const Ints plain = hn::ShiftRight<kCodeShift>(ScaleBits(largest, kBits == 4 ? 8 : 127) - base);

  // If a weight is not finite no error is less than this, and the top code passes that on.
  Floats least_error = Splat(kInfinity);
  Ints best = hn::Set(kInts, kTopCode << 24);
  for (int offset = kFirstTry; offset <= kLastTry; ++offset) {
    const Ints code =
        hn::Clamp(plain + hn::Set(kInts, offset), hn::Zero(kInts), hn::Set(kInts, kTopCode));
    const Ints byte = sign | hn::ShiftLeft<24>(code);
    const Floats scale = DecodeScale(byte, base);
    const Floats inverse = Splat(1) / scale;
    Floats error = Splat(0);
    for (const Floats weight : block) {
      const Floats miss = hn::NegMulAdd(NearestLevel<kBits>(weight * inverse), scale, weight);
      error = hn::MulAdd(miss, miss, error);
    }
    const auto better = error < least_error;
    least_error = hn::IfThenElse(better, error, least_error);
    best = hn::IfThenElse(hn::RebindMask(kInts, better), byte, best);
  }
  return best;
}

template <class Format>
void QuantizeBlock(const Block& block, int64_t index, Ints base, std::byte* panel) {
  constexpr int kBits = Format::kBits;
  const Ints byte = ChooseScale<kBits>(block, base);
  auto* scales = reinterpret_cast<int32_t*>(panel + Format::ScalesAt(index));
  const Ints in_place = hn::ShiftLeftSame(hn::ShiftRight<24>(byte) & hn::Set(kInts, 0xFF),
                                          8 * static_cast<int>(index & 3));
  hn::StoreU(hn::LoadU(kInts, scales) | in_place, kInts, scales);
  const Floats inverse = Splat(1) / DecodeScale(byte, base);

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

template <class Format>
void QuantizePanel(std::span<const Block> blocks, Ints largest, std::byte* panel) {
  // The top code has room for the row's largest weight. The floor keeps every reciprocal finite.
  const Ints top = ScaleBits(largest, Format::kBits == 4 ? 7 : 127);
  const Ints base =
      hn::Max(top - hn::Set(kInts, kTopCode << kCodeShift), MagnitudeBits(Splat(1e-30F)));
  hn::StoreU(base, kInts, reinterpret_cast<int32_t*>(panel));
  for (int64_t index = 0; index < std::ssize(blocks); ++index) {
    QuantizeBlock<Format>(blocks[index], index, base, panel);
  }
}

template <class Stored>
void PackPanelFrom(const Panel& panel, Buffer& scratch) {
  using Bits = typename Stored::Bits;
  const int64_t count = CeilDiv(panel.columns, kBlock);
  if (FormOf(panel.layout) == InputForm::kFloats) {
    for (int64_t column = 0; column < panel.columns; column += kBlock) {
      InterleaveBlock(panel, column, reinterpret_cast<Bits*>(panel.out) + column * kLanes);
    }
    return;
  }

  const std::span<Block> blocks(scratch.Reserve<Block>(count), count);
  Ints largest = hn::Zero(kInts);
  for (int64_t index = 0; index < count; ++index) {
    HWY_ALIGN Bits interleaved[kBlock * kLanes];
    InterleaveBlock(panel, index * kBlock, interleaved);
    Block& block = blocks[index];
    for (int64_t c = 0; c < kBlock; ++c) {
      block[c] = Stored::Load(interleaved + c * kLanes) * Splat(1.0F / kBlock);
    }
    MixVectors(block);
    for (const Floats weight : block) largest = hn::Max(largest, MagnitudeBits(weight));
  }
  std::fill_n(panel.out, kLanes * RowBytes(panel.layout, panel.columns), std::byte());
  if (panel.layout == Layout::kQ8) QuantizePanel<Quantized<8>>(blocks, largest, panel.out);
  if (panel.layout == Layout::kQ4) QuantizePanel<Quantized<4>>(blocks, largest, panel.out);
}

template <class Format>
struct UnpackAs {
  static void UnpackBlock(const std::byte* panel, int64_t index, Block& block) {
    if constexpr (QuantizedFormat<Format>) {
      const Floats scales = Format::LoadScales(panel, index);
      for (int c = 0; c < kBlock; ++c) {
        const Ints step = Format::LoadStep(panel + Format::ValuesAt(index), c / 4);
        const Ints level = SignedByte(step, c % 4) - hn::Set(kInts, Format::kZero);
        block[c] = hn::ConvertTo(kFloats, level) * scales;
      }
      MixVectors(block);  // its own inverse, but for the 32 that packing divided by
    } else {
      const auto* values = reinterpret_cast<const typename Format::Bits*>(panel);
      for (int c = 0; c < kBlock; ++c)
        block[c] = Format::Load(values + (index * kBlock + c) * kLanes);
    }
  }

  static void Run(const PackedMatrix& matrix, int64_t row, float* out) {
    const std::byte* panel = matrix.data + row / kLanes * kLanes * matrix.row_bytes();
    for (int64_t first = 0; first < matrix.columns; first += kBlock) {
      Block block;
      UnpackBlock(panel, first / kBlock, block);
      for (int64_t c = 0; c < kBlock; ++c) {
        HWY_ALIGN float lanes[kLanes];
        Store(block[c], lanes);
        out[first + c] = first + c < matrix.columns ? lanes[row % kLanes] : 0;
      }
    }
  }
};

HWY_INLINE void TransposeFourByFour([[maybe_unused]] const uint32_t* in,
                                    [[maybe_unused]] int64_t in_stride,
                                    [[maybe_unused]] uint32_t* out) {
#if HWY_TARGET != HWY_SCALAR
  const hn::CappedTag<uint32_t, 4> four;
  const auto lower = [&](int row) HWY_ATTR {
    return InterleaveLower(four, hn::LoadU(four, in + row * in_stride),
                           hn::LoadU(four, in + (row + 2) * in_stride));
  };
  const auto upper = [&](int row) HWY_ATTR {
    return InterleaveUpper(four, hn::LoadU(four, in + row * in_stride),
                           hn::LoadU(four, in + (row + 2) * in_stride));
  };
  hn::StoreU(InterleaveLower(four, lower(0), lower(1)), four, out);
  hn::StoreU(InterleaveUpper(four, lower(0), lower(1)), four, out + kLanes);
  hn::StoreU(InterleaveLower(four, upper(0), upper(1)), four, out + 2 * kLanes);
  hn::StoreU(InterleaveUpper(four, upper(0), upper(1)), four, out + 3 * kLanes);
#endif
}

// A few runs at a time, so that they are interleaved from the nearest cache.
void PackStoredBlocks(DType type, const Panel& panel) {
  constexpr int64_t kColumns = 4 * kRunBlocks * kBlock;
  constexpr int64_t kStride = SplitWords(InfoOf(DType::kQ8Zero).scheme, kColumns);
  HWY_ALIGN uint32_t split[kLanes * kStride];
  const Scheme& scheme = InfoOf(type).scheme;
  const int64_t row_bytes = StoredBytes(type, panel.columns);
  std::fill(split + panel.rows * kStride, split + kLanes * kStride, 0);
  auto* out = reinterpret_cast<uint32_t*>(panel.out);
  for (int64_t first = 0; first < panel.columns; first += kColumns) {
    const int64_t columns = std::min(kColumns, panel.columns - first);
    const std::byte* stored = panel.stored + StoredBytes(type, first);
    for (int64_t row = 0; row < panel.rows; ++row) {
      SplitBlocks(type, stored + row * row_bytes, columns,
                  SplitRow::Interleaved(scheme, split + row * kStride));
    }
    const int64_t words = SplitWords(scheme, columns);
    int64_t word = 0;
    for (; kLanes >= 4 && word + 4 <= words; word += 4, out += 4 * kLanes) {
      MX_UNROLL
      for (int64_t row = 0; row < kLanes; row += 4)
        TransposeFourByFour(split + row * kStride + word, kStride, out + row);
    }
    for (; word < words; ++word) {
      for (int64_t row = 0; row < kLanes; ++row) *out++ = split[row * kStride + word];
    }
  }
}

void RoundStoredBlocks(DType type, Panel panel, Buffer& scratch) {
  std::vector<float> widened(panel.rows * panel.columns);
  WidenValues(type, panel.stored, std::ssize(widened), widened.data());
  panel.stored = reinterpret_cast<const std::byte*>(widened.data());
  PackPanelFrom<F32>(panel, scratch);
}

}  // namespace

void PackRows(const MatrixSource& source, const std::byte* stored, Layout layout, std::byte* out,
              Buffer& scratch) {
  for (int64_t row = 0; row < source.rows; row += kLanes) {
    const Panel panel = {stored + row * source.row_bytes(), std::min(kLanes, source.rows - row),
                         source.columns, layout, out + row * RowBytes(layout, source.columns)};
    if (source.type == DType::kF32) PackPanelFrom<F32>(panel, scratch);
    if (source.type == DType::kF16) PackPanelFrom<F16>(panel, scratch);
    if (source.type == DType::kBF16) PackPanelFrom<BF16>(panel, scratch);
    if (FormOf(layout) == InputForm::kPlain) {
      PackStoredBlocks(source.type, panel);
    } else if (HasBlocks(source.type)) {
      RoundStoredBlocks(source.type, panel, scratch);
    }
  }
}

template <class Format>
struct ToRowMajorAs {
  static void Run(const PackedMatrix& part, int64_t first_row, const RowMajorLayout& whole,
                  std::byte* out) {
    static_assert(kCodeShift == RowMajorLayout::kCodeShift);
    if constexpr (QuantizedFormat<Format>) {
      for (int64_t r = 0, row = first_row; r < part.rows; ++r, ++row) {
        const std::byte* lane = part.data + r / kLanes * kLanes * part.row_bytes() + r % kLanes * 4;
        std::byte* values = out + row * whole.row_bytes();
        std::byte* codes = out + whole.scales_at() + row * whole.blocks();
        std::memcpy(out + whole.bases_at() + 4 * row, lane, 4);
        for (int64_t block = 0, blocks = whole.blocks(); block < blocks; ++block) {
          codes[block] = lane[Format::ScalesAt(block) + block % 4];
          for (int word = 0; word < Format::kBits; ++word, values += 4) {
            std::memcpy(values, lane + Format::ValuesAt(block) + word * kVectorBytes, 4);
          }
        }
      }
    }
  }
};

void ToRowMajor(const PackedMatrix& part, int64_t first_row, const RowMajorLayout& whole,
                std::byte* out) {
  WithFormat<ToRowMajorAs>(part.layout, part, first_row, whole, out);
}

void UnpackOneRow(const PackedMatrix& matrix, int64_t row, float* out) {
  WithFormat<UnpackAs>(matrix.layout, matrix, row, out);
}

}  // namespace mx::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mx::cpu {

HWY_EXPORT(PackRows);
HWY_EXPORT(ToRowMajor);
HWY_EXPORT(UnpackOneRow);

namespace {

// Reads a matrix in strips, small enough that the rows are still in cache when they are packed.
// Calls use(strip, its first row, its stored bytes, hand).
template <class Use>
void ForEachStrip(const MatrixSource& source, const Crew& crew, Use use) {
  constexpr int64_t kReadBytes = 80 << 10;  // a larger Buffer would be mapped afresh each time
  const int64_t lanes = PanelRows();
  const int64_t strip = std::max<int64_t>(1, kReadBytes / source.row_bytes() / lanes) * lanes;
  std::vector<Buffer> stored(crew.size());
  crew.ParallelFor(source.rows, strip, [&](int64_t begin, int64_t end, int hand) {
    std::byte* rows = stored[hand].Reserve<std::byte>(strip * source.row_bytes());
    for (int64_t row = begin; row < end; row += strip) {
      const MatrixSource part = source.Slice(row, std::min(strip, end - row));
      part.Read(rows);
      use(part, row, rows, hand);
    }
  });
}

}  // namespace

void Pack(const MatrixSource& source, const PackedMatrix& matrix, const Crew& crew) {
  std::vector<Buffer> scratch(crew.size());
  ForEachStrip(source, crew,
               [&](const MatrixSource& part, int64_t row, const std::byte* stored, int hand) {
                 PackStrip(part, stored, matrix, row, scratch[hand]);
               });
}

void PackStrip(const MatrixSource& strip, const std::byte* stored, const PackedMatrix& matrix,
               int64_t first_row, Buffer& scratch) {
  HWY_DYNAMIC_DISPATCH(PackRows)(strip, stored, matrix.layout,
                                 matrix.data + first_row * matrix.row_bytes(), scratch);
}

void PackRowMajor(const MatrixSource& source, WeightFormat format, const Crew& crew,
                  std::byte* out) {
  const RowMajorLayout whole = RowMajorLayout::Of(source, format);
  std::vector<Buffer> panels(crew.size());
  std::vector<Buffer> scratch(crew.size());
  ForEachStrip(
      source, crew, [&](const MatrixSource& part, int64_t row, const std::byte* stored, int hand) {
        if (FormOf(whole.layout) == InputForm::kPlain) {
          const Scheme& scheme = InfoOf(part.type).scheme;
          for (int64_t i = 0; i < part.rows; ++i) {
            std::byte* headers = out + whole.scales_at() + (row + i) * whole.scale_bytes();
            SplitBlocks(part.type, stored + i * part.row_bytes(), part.columns,
                        {reinterpret_cast<uint32_t*>(headers), scheme.header_words(),
                         reinterpret_cast<uint32_t*>(out + (row + i) * whole.row_bytes()),
                         kRunBlocks * scheme.bits});
          }
          return;
        }
        if (FormOf(whole.layout) == InputForm::kFloats) {
          for (int64_t i = 0; i < part.rows; ++i) {
            std::byte* to = out + (row + i) * whole.row_bytes();
            std::fill(std::copy_n(stored + i * part.row_bytes(), part.row_bytes(), to),
                      to + whole.row_bytes(), std::byte());
          }
          return;
        }
        PackedMatrix packed = PackedMatrix::ShapeOf(part, format);
        packed.data = panels[hand].Reserve<std::byte>(packed.bytes());
        HWY_DYNAMIC_DISPATCH(PackRows)(part, stored, packed.layout, packed.data, scratch[hand]);
        HWY_DYNAMIC_DISPATCH(ToRowMajor)(packed, row, whole, out);
      });
}

void UnpackRow(const PackedMatrix& matrix, int64_t row, float* out) {
  if (FormOf(matrix.layout) != InputForm::kPlain)
    return HWY_DYNAMIC_DISPATCH(UnpackOneRow)(matrix, row, out);
  const int64_t lanes = PanelRows();
  const auto* panel =
      reinterpret_cast<const uint32_t*>(matrix.data + row / lanes * lanes * matrix.row_bytes());
  std::vector<uint32_t> words(matrix.row_bytes() / 4);
  for (int64_t word = 0; word < std::ssize(words); ++word)
    words[word] = panel[word * lanes + row % lanes];
  const Scheme& scheme = InfoOf(TypeOf(matrix.layout)).scheme;
  WidenSplitRow(scheme, SplitRow::Interleaved(scheme, words.data()), matrix.columns, out);
}

}  // namespace mx::cpu
#endif
