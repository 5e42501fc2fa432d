// The types that weights are stored in, and one form that all the block types can be put into
// without changing a value. CUDA kernels include this, so it must stay plain C++20.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace mx {

enum class DType : uint8_t {
  kF32,
  kF16,
  kBF16,
  // GGUF's block types.
  kQ4Zero,
  kQ4One,
  kQ5Zero,
  kQ5One,
  kQ8Zero,
  kQ2K,
  kQ3K,
  kQ4K,
  kQ5K,
  kQ6K,
  kIq4Nl,
  kIq4Xs,
  kMxfp4,
  // What AWQ and GPTQ tensors are read as: an F16 scale, a zero in a byte, and Q4_0's nibbles.
  kAffine4
};

// Columns share a scale in blocks, and blocks share a header in runs.
constexpr int64_t kBlock = 32;
constexpr int64_t kRunBlocks = 8;

// What a run's header holds. The last four start with two F16 factors, for the scales and the mins.
enum class Scales : uint8_t {
  kNone,
  kF16,            // 8 scales
  kF16AndMin,      // 8 pairs; the second is added
  kF16AndZero,     // 8 scales, then 8 bytes to take from the levels
  kPowerOfTwo,     // 8 exponent bytes
  kByte,           // 8 signed scales
  kByteAndMin,     // 8 pairs
  kBytePerHalf,    // 16 signed scales
  kNibblesPerHalf  // 16 bytes, each a scale below a min
};

enum class Codebook : uint8_t { kNone, kIq4, kFp4 };

// A weight is scale * (level - zero) - min. Levels are unsigned, but for those of 8 bits and those
// that a codebook gives.
struct Scheme {
  int bits = 0;
  Scales scales = Scales::kNone;
  int zero = 0;
  Codebook codebook = Codebook::kNone;

  constexpr bool is_signed() const { return bits == 8 || codebook != Codebook::kNone; }
  // Scales in a block.
  constexpr int groups() const { return scales >= Scales::kBytePerHalf ? 2 : 1; }
  constexpr int64_t header_words() const {
    constexpr std::array kWords = {0, 4, 8, 6, 2, 3, 5, 5, 5};
    return kWords[static_cast<size_t>(scales)];
  }
};

struct DTypeInfo {
  std::string_view name;
  // A stored unit.
  int64_t values;
  int64_t bytes;
  int gguf_id;
  Scheme scheme = {};
};

inline constexpr std::array<DTypeInfo, 17> kDTypes = {{
    {"F32", 1, 4, 0},
    {"F16", 1, 2, 1},
    {"BF16", 1, 2, 30},
    {"Q4_0", 32, 18, 2, {4, Scales::kF16, 8}},
    {"Q4_1", 32, 20, 3, {4, Scales::kF16AndMin}},
    {"Q5_0", 32, 22, 6, {5, Scales::kF16, 16}},
    {"Q5_1", 32, 24, 7, {5, Scales::kF16AndMin}},
    {"Q8_0", 32, 34, 8, {8, Scales::kF16}},
    {"Q2_K", 256, 84, 10, {2, Scales::kNibblesPerHalf}},
    {"Q3_K", 256, 110, 11, {3, Scales::kBytePerHalf, 4}},
    {"Q4_K", 256, 144, 12, {4, Scales::kByteAndMin}},
    {"Q5_K", 256, 176, 13, {5, Scales::kByteAndMin}},
    {"Q6_K", 256, 210, 14, {6, Scales::kBytePerHalf, 32}},
    {"IQ4_NL", 32, 18, 20, {4, Scales::kF16, 0, Codebook::kIq4}},
    {"IQ4_XS", 256, 136, 23, {4, Scales::kByte, 0, Codebook::kIq4}},
    {"MXFP4", 32, 17, 39, {4, Scales::kPowerOfTwo, 0, Codebook::kFp4}},
    {"AWQ or GPTQ", 32, 19, -1, {4, Scales::kF16AndZero}},
}};

constexpr const DTypeInfo& InfoOf(DType type) { return kDTypes[static_cast<size_t>(type)]; }
constexpr bool HasBlocks(DType type) { return type > DType::kBF16; }
// `count` must be whole units.
constexpr int64_t StoredBytes(DType type, int64_t count) {
  return count / InfoOf(type).values * InfoOf(type).bytes;
}

// FP4's values are doubled, to make them whole.
constexpr std::array<int8_t, 16> LevelsOf(Codebook codebook) {
  if (codebook == Codebook::kFp4) return {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
  return {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
}

// A block's levels take `bits` words, in planes of 4, 2 or 1 bits, the lowest bits first. In a
// plane of n words, step s (the four columns from 4s on) is in word s % n, at field s / n of each
// byte.
constexpr int LowPlaneBits(int bits) {
  return static_cast<int>(std::bit_floor(static_cast<unsigned>(bits)));
}

constexpr uint32_t PlaneStep(int width, const uint32_t* words, int step) {
  return words[step % width] >> (step / width * width) & ((1U << width) - 1) * 0x01010101U;
}

// The four levels of a step, a byte each.
template <int kBits>
constexpr uint32_t StepOf(const uint32_t* words, int step) {
  constexpr int kLow = LowPlaneBits(kBits);
  if constexpr (kBits == kLow) {
    return PlaneStep(kLow, words, step);
  } else {
    return PlaneStep(kLow, words, step) | PlaneStep(kBits - kLow, words + kLow, step) << kLow;
  }
}

struct Group {
  float scale = 0;
  float min = 0;
};

// For one half of one of a run's blocks. `widen` turns the bits of an F16 into a float.
template <class Widen>
constexpr Group GroupOf(Scales scales, const uint32_t* header, int block, int half, Widen widen) {
  const auto f16 = [&](int index) {
    return widen(static_cast<uint16_t>(header[index / 2] >> index % 2 * 16));
  };
  const auto byte = [&](int index) { return header[index / 4] >> index % 4 * 8 & 0xFF; };
  const auto signed_byte = [&](int index) {
    return static_cast<float>(static_cast<int8_t>(byte(index)));
  };
  const auto number = [](uint32_t value) { return static_cast<float>(value); };
  const int pair = 4 + 2 * block;
  switch (scales) {
    case Scales::kF16:
      return {f16(block)};
    case Scales::kF16AndMin:
      return {f16(2 * block), -f16(2 * block + 1)};
    case Scales::kF16AndZero:
      return {f16(block), f16(block) * number(byte(16 + block))};
    case Scales::kPowerOfTwo:
      return {std::bit_cast<float>(byte(block) << 23) * 0.5F};
    case Scales::kByte:
      return {f16(0) * signed_byte(4 + block)};
    case Scales::kByteAndMin:
      return {f16(0) * number(byte(pair)), f16(1) * number(byte(pair + 1))};
    case Scales::kBytePerHalf:
      return {f16(0) * signed_byte(pair + half)};
    default:
      return {f16(0) * number(byte(pair + half) & 15), f16(1) * number(byte(pair + half) >> 4)};
  }
}

}  // namespace mx
