#include "backends/random_matrix.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "checkpoint/conversions.h"
#include "checkpoint/rounding.h"

namespace mx {
namespace {

// Fast enough for a whole model: each word of noise gives several values their signs and
// mantissas, under one exponent.
class RandomBytes : public ByteSource {
 public:
  // Noise in every bit.
  explicit RandomBytes(uint64_t seed) : seed_(seed << 40), noisy_(UINT64_MAX) {}

  RandomBytes(const MatrixSource& shape, uint64_t seed) : seed_(seed << 40) {
    const int bits = shape.type == DType::kF32 ? 32 : 16;
    const int mantissa = shape.type == DType::kF32 ? 23 : (shape.type == DType::kF16 ? 10 : 7);
    const int bias = shape.type == DType::kF16 ? 15 : 127;
    const bool vector = shape.rows == 1;
    const int halvings =
        vector ? 0 : 1 + static_cast<int>(std::bit_width(static_cast<uint64_t>(shape.columns))) / 2;
    const uint64_t sign = vector ? 0 : uint64_t{1} << (bits - 1);
    for (int shift = 0; shift < 64; shift += bits) {
      noisy_ |= (sign | ((uint64_t{1} << (mantissa - (vector ? 2 : 0))) - 1)) << shift;
      fixed_ |= static_cast<uint64_t>(bias - halvings) << mantissa << shift;
    }
  }

  void ReadAt(int64_t offset, std::span<std::byte> out) const override {
    while (!out.empty()) {
      const uint64_t word = (Noise(offset / 8) & noisy_) | fixed_;
      const int64_t count = std::min(8 - offset % 8, std::ssize(out));
      if (count == 8) {
        std::memcpy(out.data(), &word, 8);
      } else {
        std::memcpy(out.data(), reinterpret_cast<const std::byte*>(&word) + offset % 8, count);
      }
      offset += count;
      out = out.subspan(count);
    }
  }

 private:
  uint64_t Noise(uint64_t index) const {
    constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
    uint64_t value = seed_ + index;
    for (int round = 0; round < 3; ++round) value = (value ^ value >> 32) * kGoldenRatio;
    return value ^ value >> 32;
  }

  uint64_t seed_;
  uint64_t noisy_ = 0;
  uint64_t fixed_ = 0;
};

// Any bytes make a block, so only its F16 scales or its exponent need to be set.
std::shared_ptr<const ByteSource> RandomBlocks(const MatrixSource& shape, uint64_t seed) {
  const DTypeInfo& info = InfoOf(shape.type);
  const Scales scales = info.scheme.scales;
  const int level_bits = info.scheme.codebook == Codebook::kIq4 ? 8 : info.scheme.bits;
  const float scale = std::ldexp(info.values > kBlock ? 0.1F : 2, -level_bits) /
                      std::sqrt(static_cast<float>(shape.columns));
  const int64_t at =
      info.scheme.groups() == 1 ? 0 : info.bytes - (scales == Scales::kNibblesPerHalf ? 4 : 2);
  const bool has_min = scales == Scales::kF16AndMin || scales == Scales::kByteAndMin ||
                       scales == Scales::kNibblesPerHalf;
  const std::array factors = {
      NarrowF16(scale),
      NarrowF16(std::ldexp(scales == Scales::kF16AndMin ? -scale : scale, level_bits - 1))};

  const auto noise = std::make_shared<RandomBytes>(seed);
  return ConvertedInUnits(info.bytes, [=](int64_t first, int64_t count, std::byte* out) {
    noise->ReadAt(first * info.bytes, {out, static_cast<size_t>(count * info.bytes)});
    for (auto* unit = reinterpret_cast<uint8_t*>(out); count-- > 0; unit += info.bytes) {
      if (scales == Scales::kF16AndZero) unit[2] &= 15;
      if (scales == Scales::kPowerOfTwo) {
        unit[0] = static_cast<uint8_t>(128 + std::ilogb(scale) + unit[0] % 2);
      } else {
        std::memcpy(unit + at, factors.data(), has_min ? 4 : 2);
      }
    }
  });
}

}  // namespace

MatrixSource RandomMatrix(MatrixSource shape, uint64_t seed) {
  shape.file = HasBlocks(shape.type) ? RandomBlocks(shape, seed)
                                     : std::make_shared<RandomBytes>(shape, seed);
  shape.offset = 0;
  return shape;
}

}  // namespace mx
