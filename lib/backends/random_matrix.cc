#include "backends/random_matrix.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace mx {
namespace {

// Fast enough for a whole model: each word of noise gives several values their signs and
// mantissas, under one exponent.
class RandomBytes : public ByteSource {
 public:
  RandomBytes(const MatrixSource& shape, uint64_t seed) : seed_(seed << 40) {
    const int bits = shape.type == DType::kF32 ? 32 : 16;
    const int mantissa = shape.type == DType::kF32 ? 23 : (shape.type == DType::kF16 ? 10 : 7);
    const int bias = shape.type == DType::kF16 ? 15 : 127;
    const bool vector = shape.rows == 1;
    const int halvings = vector ? 0 : 1 + std::bit_width(static_cast<uint64_t>(shape.columns)) / 2;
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

}  // namespace

MatrixSource RandomMatrix(MatrixSource shape, uint64_t seed) {
  shape.file = std::make_shared<RandomBytes>(shape, seed);
  shape.offset = 0;
  return shape;
}

}  // namespace mx
