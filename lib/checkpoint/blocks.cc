#include "checkpoint/blocks.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace mx {
namespace {

// The compiler keeps these in vector registers on any processor.
using SixteenBytes = uint8_t __attribute__((vector_size(16)));
using FourWords = uint32_t __attribute__((vector_size(16)));

// Half a block's levels, a byte each.
using HalfBlock = FourWords;

HalfBlock Field(const uint8_t* bytes, int shift, int width) {
  FourWords words;
  std::memcpy(&words, bytes, sizeof words);
  return words >> shift & ((1U << width) - 1) * 0x01010101U;
}

// A byte for each of 16 bits.
HalfBlock SpreadBits(const uint8_t* bits) {
  const FourWords nibbles = FourWords{bits[0] & 15U, bits[0] / 16U, bits[1] & 15U, bits[1] / 16U};
  return (nibbles | nibbles << 7 | nibbles << 14 | nibbles << 21) & 0x01010101U;
}

// The inverse of PlaneStep.
template <int kWidth>
void StorePlane(HalfBlock first, HalfBlock second, uint32_t* out) {
  constexpr uint32_t kMask = ((1U << kWidth) - 1) * 0x01010101U;
  FourWords words = (first & kMask) | (second & kMask) << 4;
  if constexpr (kWidth <= 2) words |= __builtin_shufflevector(words, words, 2, 3, 2, 3) << 2;
  if constexpr (kWidth == 1) words |= __builtin_shufflevector(words, words, 1, 1, 1, 1) << 1;
  std::memcpy(out, &words, sizeof(uint32_t) * kWidth);
}

// Half `half` of block `block` of one stored unit.
template <DType kType>
HalfBlock StoredLevels(const uint8_t* unit, int64_t block, int half) {
  constexpr DTypeInfo kInfo = InfoOf(kType);
  const int64_t at = int64_t{16} * half;
  const int64_t side = block / 4;
  const int quarter = static_cast<int>(block % 4);
  if constexpr (kInfo.values == kBlock) {
    const HalfBlock low = Field(unit + kInfo.bytes - 16, 4 * half, 4);
    if constexpr (kInfo.scheme.bits == 4) return low;
    return low | SpreadBits(unit + kInfo.bytes - 20 + at / 8) << 4;
  } else if constexpr (kType == DType::kIq4Xs) {
    return Field(unit + 8 + 16 * block, 4 * half, 4);
  } else if constexpr (kType == DType::kQ2K) {
    return Field(unit + 16 + 32 * side + at, 2 * quarter, 2);
  } else if constexpr (kType == DType::kQ3K) {
    return Field(unit + 32 + 32 * side + at, 2 * quarter, 2) |
           Field(unit + at, static_cast<int>(block), 1) << 2;
  } else if constexpr (kType == DType::kQ6K) {
    return Field(unit + 64 * side + 32 * (block % 2) + at, quarter / 2 * 4, 4) |
           Field(unit + 128 + 32 * side + at, 2 * quarter, 2) << 4;
  } else {
    const HalfBlock low =
        Field(unit + kInfo.bytes - 128 + 32 * (block / 2) + at, quarter % 2 * 4, 4);
    if constexpr (kType == DType::kQ4K) return low;
    return low | Field(unit + 16 + at, static_cast<int>(block), 1) << 4;
  }
}

template <DType kType>
void SplitLevels(const uint8_t* unit, int64_t block, uint32_t* out) {
  constexpr int kBits = InfoOf(kType).scheme.bits;
  constexpr int kLow = LowPlaneBits(kBits);
  if constexpr (kBits == 8) {
    std::memcpy(out, unit + 2, kBlock);
  } else if constexpr (kBits == 4 && InfoOf(kType).values == kBlock) {
    std::memcpy(out, unit + InfoOf(kType).bytes - 16, 16);
  } else {
    const HalfBlock first = StoredLevels<kType>(unit, block, 0);
    const HalfBlock second = StoredLevels<kType>(unit, block, 1);
    StorePlane<kLow>(first, second, out);
    if constexpr (kBits > kLow) StorePlane<kBits - kLow>(first >> kLow, second >> kLow, out + kLow);
  }
}

// The header of a type whose unit is a whole run.
template <DType kType>
void SplitRunHeader(const uint8_t* unit, uint32_t* header) {
  auto* bytes = reinterpret_cast<uint8_t*>(header + 1);
  header[0] = 0;
  if constexpr (kType == DType::kQ2K) {
    std::memcpy(header, unit + 80, 4);
    std::memcpy(bytes, unit, 16);
  } else if constexpr (kType == DType::kQ6K) {
    std::memcpy(header, unit + 208, 2);
    std::memcpy(bytes, unit + 192, 16);
  } else if constexpr (kType == DType::kQ3K) {
    std::memcpy(header, unit + 108, 2);
    for (int i = 0; i < 16; ++i) {
      bytes[i] =
          (unit[96 + i % 8] >> i / 8 * 4 & 15) + (unit[104 + i % 4] >> i / 4 * 2 & 3) * 16 - 32;
    }
  } else if constexpr (kType == DType::kIq4Xs) {
    std::memcpy(header, unit, 2);
    for (int i = 0; i < 8; ++i) {
      bytes[i] = (unit[4 + i / 2] >> i % 2 * 4 & 15) + (unit[2 + i / 4] >> i % 4 * 2 & 3) * 16 - 32;
    }
  } else {
    std::array<uint32_t, 4> words{};
    std::memcpy(words.data(), unit, sizeof words);
    header[0] = words[0];
    const auto later = [&](uint32_t early, int shift) {
      return (words[3] >> shift & 0x0F0F0F0F) | (early >> 2 & 0x30303030);
    };
    const FourWords scales_then_mins = {words[1] & 0x3F3F3F3F, later(words[1], 0),
                                        words[2] & 0x3F3F3F3F, later(words[2], 4)};
    const auto apart = std::bit_cast<SixteenBytes>(scales_then_mins);
    const SixteenBytes pairs =
        __builtin_shufflevector(apart, apart, 0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15);
    std::memcpy(bytes, &pairs, sizeof pairs);
  }
}

template <DType kType>
void SplitAs(const uint8_t* stored, int64_t blocks, SplitRow out) {
  constexpr DTypeInfo kInfo = InfoOf(kType);
  constexpr Scheme kScheme = kInfo.scheme;
  for (; blocks > 0; blocks -= kRunBlocks) {
    if constexpr (kInfo.values > kBlock) {
      SplitRunHeader<kType>(stored, out.headers);
#pragma GCC unroll 8
      for (int64_t block = 0; block < kRunBlocks; ++block) {
        SplitLevels<kType>(stored, block, out.levels + block * kScheme.bits);
      }
      stored += kInfo.bytes;
    } else {
      constexpr int64_t kScaleBytes =
          kScheme.scales == Scales::kF16AndZero ? 2 : kScheme.header_words() / 2;
      auto* header = reinterpret_cast<uint8_t*>(out.headers);
      std::fill_n(out.headers, kScheme.header_words(), 0);
      for (int64_t block = 0; block < std::min(blocks, kRunBlocks);
           ++block, stored += kInfo.bytes) {
        std::memcpy(header + block * kScaleBytes, stored, kScaleBytes);
        if constexpr (kScheme.scales == Scales::kF16AndZero) header[16 + block] = stored[2];
        SplitLevels<kType>(stored, 0, out.levels + block * kScheme.bits);
      }
    }
    out.headers += out.header_stride;
    out.levels += out.level_stride;
  }
}

constexpr auto kFirstBlockType = static_cast<size_t>(DType::kQ4Zero);

template <size_t... kIndex>
constexpr auto Splitters(std::index_sequence<kIndex...> /*block types*/) {
  return std::array{&SplitAs<static_cast<DType>(kFirstBlockType + kIndex)>...};
}

template <int kBits>
void WidenAs(const Scheme& scheme, const SplitRow& row, int64_t columns, float* out) {
  const std::array<int8_t, 16> table = LevelsOf(scheme.codebook);
  for (int64_t block = 0; block < columns / kBlock; ++block) {
    const int64_t run = block / kRunBlocks;
    const auto in_run = static_cast<int>(block % kRunBlocks);
    std::array<uint32_t, 8> steps{};
    for (int step = 0; step < 8; ++step) {
      steps[step] =
          StepOf<kBits>(row.levels + run * row.level_stride + int64_t{in_run} * kBits, step);
    }
    auto levels = std::bit_cast<std::array<int8_t, kBlock>>(steps);
    if (scheme.codebook != Codebook::kNone) {
      for (int8_t& level : levels) level = table[level];
    }
    for (int half = 0; half < 2; ++half) {
      const Group group =
          GroupOf(scheme.scales, row.headers + run * row.header_stride, in_run, half, WidenF16);
      for (int i = 0; i < 16; ++i) {
        *out++ = group.scale * static_cast<float>(levels[16 * half + i] - scheme.zero) - group.min;
      }
    }
  }
}

}  // namespace

float WidenF16(uint16_t bits) {
  const uint32_t sign = uint32_t{bits & 0x8000U} << 16;
  const uint32_t magnitude = uint32_t{bits & 0x7FFFU} << 13;
  const bool finite = (bits & 0x7C00) != 0x7C00;
  // Multiplying moves the exponent's bias, and normalises subnormals on the way.
  return finite ? std::bit_cast<float>(sign | magnitude) * 0x1p112F
                : std::bit_cast<float>(sign | magnitude | 0x7F800000U);
}

void SplitBlocks(DType type, const std::byte* stored, int64_t columns, const SplitRow& out) {
  static constexpr auto kSplitters =
      Splitters(std::make_index_sequence<kDTypes.size() - kFirstBlockType>());
  kSplitters[static_cast<size_t>(type) - kFirstBlockType](reinterpret_cast<const uint8_t*>(stored),
                                                          columns / kBlock, out);
}

void WidenSplitRow(const Scheme& scheme, const SplitRow& row, int64_t columns, float* out) {
  static constexpr std::array kByBits = {WidenAs<2>, WidenAs<3>, WidenAs<4>, WidenAs<5>,
                                         WidenAs<6>};
  (scheme.bits == 8 ? WidenAs<8> : kByBits[scheme.bits - 2])(scheme, row, columns, out);
}

void WidenValues(DType type, const std::byte* stored, int64_t count, float* out) {
  if (type == DType::kF32) return void(std::memcpy(out, stored, count * sizeof(float)));
  if (!HasBlocks(type)) {
    for (int64_t i = 0; i < count; ++i) {
      uint16_t bits = 0;
      std::memcpy(&bits, stored + 2 * i, sizeof bits);
      out[i] = type == DType::kF16 ? WidenF16(bits) : std::bit_cast<float>(uint32_t{bits} << 16);
    }
    return;
  }
  constexpr int64_t kRun = kBlock * kRunBlocks;
  std::array<uint32_t, 8 + kRun / 4> words{};
  const SplitRow run = SplitRow::Interleaved(InfoOf(type).scheme, words.data());
  for (int64_t first = 0; first < count; first += kRun) {
    const int64_t columns = std::min(kRun, count - first);
    SplitBlocks(type, stored + StoredBytes(type, first), columns, run);
    WidenSplitRow(InfoOf(type).scheme, run, columns, out + first);
  }
}

}  // namespace mx
