#include "checkpoint/rounding.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "checkpoint/blocks.h"

namespace mx {
namespace {

using Quad = float __attribute__((vector_size(16)));

float Total(Quad quad) { return (quad[0] + quad[1]) + (quad[2] + quad[3]); }
float InverseOrZero(float value) { return std::abs(value) > 1e-30F ? 1 / value : 0; }

// Values that share a scale, and the levels that they may take.
template <int kCount>
class Fitter {
 public:
  Fitter(const float* values, int lowest, int highest)
      : values_(values),
        lowest_(static_cast<float>(lowest)),
        highest_(static_cast<float>(highest)) {
    std::memcpy(quads_.data(), values, sizeof quads_);
  }

  // Tries putting the largest value on and around the lowest level.
  float BestScale() const {
    const float peak = *std::max_element(
        values_, values_ + kCount, [](float a, float b) { return std::abs(a) < std::abs(b); });
    if (highest_ == 127) return std::abs(peak) / 127;
    Trial best;
    for (int step = -4; step <= 4; ++step) {
      const Sums sums = Round({peak / (lowest_ + 0.25F * static_cast<float>(step))});
      Keep({sums.level_value * InverseOrZero(sums.level_level)}, sums, best);
    }
    return best.group.scale;
  }

  // Tries ranges a little narrower and wider than the values', each refitted by least squares.
  Group BestScaleAndMin() const {
    const auto [least, most] = std::minmax_element(values_, values_ + kCount);
    const float low = std::min(*least, 0.0F);
    Trial best;
    for (int step = -1; step <= 3; ++step) {
      const float slack = 0.4F * static_cast<float>(step);
      const float scale = (*most - low) / (highest_ + slack);
      Group group = {scale, -low - scale * slack / 2};
      for (int round = 0; round < 2; ++round) {
        const Sums sums = Round(group);
        const float spread = kCount * sums.level_level - sums.level * sums.level;
        if (spread > 0)
          group.scale = (kCount * sums.level_value - sums.level * sums.value) / spread;
        group.min = (group.scale * sums.level - sums.value) / kCount;
        if (group.min < 0) group = {sums.level_value * InverseOrZero(sums.level_level)};
        Keep(group, sums, best);
      }
    }
    return best.group;
  }

  // Less the sum of the squared values, which is the same for every group.
  float Error(Group group) const { return ErrorOf(group, Round(group)); }

  void Levels(Group group, int zero, uint8_t* out) const {
    const float inverse = InverseOrZero(group.scale);
    for (const Quad values : quads_) {
      const Quad levels = Nearest((values + group.min) * inverse);
      for (int i = 0; i < 4; ++i) *out++ = static_cast<uint8_t>(static_cast<int>(levels[i]) + zero);
    }
  }

 private:
  struct Sums {
    float level, value, level_level, level_value;
  };
  struct Trial {
    Group group;
    float error = 0;
  };

  Quad Nearest(Quad scaled) const {
    constexpr float kDropsFractions = 0x1.8p23F;
    scaled = scaled < lowest_ ? lowest_ : scaled;
    scaled = scaled > highest_ ? highest_ : scaled;
    return scaled + kDropsFractions - kDropsFractions;
  }

  Sums Round(Group group) const {
    const float inverse = InverseOrZero(group.scale);
    std::array<Quad, 4> sums = {};
    for (const Quad values : quads_) {
      const Quad levels = Nearest((values + group.min) * inverse);
      sums = {sums[0] + levels, sums[1] + values, sums[2] + levels * levels,
              sums[3] + levels * values};
    }
    return {Total(sums[0]), Total(sums[1]), Total(sums[2]), Total(sums[3])};
  }

  static float ErrorOf(Group group, const Sums& sums) {
    const auto [scale, min] = group;
    return scale * (scale * sums.level_level - 2 * (sums.level_value + min * sums.level)) +
           min * (kCount * min + 2 * sums.value);
  }

  static void Keep(Group group, const Sums& sums, Trial& best) {
    if (const float error = ErrorOf(group, sums); error < best.error) best = {group, error};
  }

  const float* values_;
  float lowest_;
  float highest_;
  std::array<Quad, kCount / 4> quads_;
};

// Returns what it will be read back as.
float PutF16(float value, uint8_t* out) {
  const uint16_t bits = NarrowF16(value);
  if (!std::isfinite(WidenF16(bits))) Fail(Code::kUnsupported, "its weights are too large for F16");
  std::memcpy(out, &bits, sizeof bits);
  return WidenF16(bits);
}

// Rounded away from zero, so that the largest of what it multiplies stays in range.
float PutFactor(float value, uint8_t* out) {
  return PutF16(value + std::copysign(std::max(std::abs(value) * 0x1p-11F, 0x1p-25F), value), out);
}

void RoundBlock(int bits, const float* values, uint8_t* out) {
  const int zero = 1 << (bits - 1);
  const Fitter<kBlock> fitter(values, bits == 8 ? -127 : -zero, zero - 1);
  const float scale = (bits == 8 ? PutFactor : PutF16)(fitter.BestScale(), out);
  if (bits == 8) return fitter.Levels({scale}, 0, out + 2);
  std::array<uint8_t, kBlock> levels{};
  fitter.Levels({scale}, zero, levels.data());
  uint8_t* nibbles = out + (bits == 5 ? 6 : 2);
  for (int i = 0; i < kBlock; ++i) {
    nibbles[i % 16] |= (levels[i] & 15) << i / 16 * 4;
    if (bits == 5) out[2 + i / 8] |= levels[i] / 16 << i % 8;
  }
}

void RoundQ6K(const float* values, uint8_t* out) {
  const auto fitter = [&](int64_t group) { return Fitter<16>(values + 16 * group, -32, 31); };
  std::array<float, 16> scales{};
  for (int group = 0; group < 16; ++group) scales[group] = fitter(group).BestScale();
  const float factor =
      PutFactor(std::ranges::max(scales, {}, [](float s) { return std::abs(s); }) / 127, out + 208);
  for (int group = 0; group < 16; ++group) {
    const float code = std::rint(scales[group] * InverseOrZero(factor));
    out[192 + group] = static_cast<uint8_t>(static_cast<int>(code));
    std::array<uint8_t, 16> levels{};
    fitter(group).Levels({factor * code}, 32, levels.data());
    const int quarter = group / 2 % 4;
    for (int i = 0, at = group % 2 * 16; i < 16; ++i) {
      out[group / 8 * 64 + quarter % 2 * 32 + at + i] |= (levels[i] & 15) << quarter / 2 * 4;
      out[128 + group / 8 * 32 + at + i] |= levels[i] / 16 << 2 * quarter;
    }
  }
}

void RoundQ4OrQ5K(int bits, const float* values, uint8_t* out) {
  const auto fitter = [&](int64_t block) {
    return Fitter<kBlock>(values + kBlock * block, 0, (1 << bits) - 1);
  };
  std::array<Group, kRunBlocks> groups;
  for (int block = 0; block < kRunBlocks; ++block) groups[block] = fitter(block).BestScaleAndMin();
  const Group factors = {PutFactor(std::ranges::max(groups, {}, &Group::scale).scale / 63, out),
                         PutFactor(std::ranges::max(groups, {}, &Group::min).min / 63, out + 2)};
  using Codes = std::array<int, 2>;
  const auto decode = [&](Codes codes) {
    return Group{factors.scale * static_cast<float>(codes[0]),
                 factors.min * static_cast<float>(codes[1])};
  };
  const auto below = [](float value, float factor) {
    return std::clamp(static_cast<int>(value * InverseOrZero(factor)), 0, 62);
  };
  for (int block = 0; block < kRunBlocks; ++block) {
    const Fitter<kBlock> fit = fitter(block);
    const int scale = below(groups[block].scale, factors.scale);
    const int min = below(groups[block].min, factors.min);
    const std::array<Codes, 4> near = {
        {{scale, min}, {scale + 1, min}, {scale, min + 1}, {scale + 1, min + 1}}};
    const Codes codes =
        std::ranges::min(near, {}, [&](Codes tried) { return fit.Error(decode(tried)); });
    for (int i = 0; i < 2; ++i) {
      out[4 + 4 * i + block % 4] |= block < 4 ? codes[i] : codes[i] / 16 << 6;
      if (block >= 4) out[8 + block] |= (codes[i] & 15) << 4 * i;
    }
    std::array<uint8_t, kBlock> levels{};
    fit.Levels(decode(codes), 0, levels.data());
    uint8_t* nibbles = out + (bits == 5 ? 48 : 16) + block / 2 * kBlock;
    for (int i = 0; i < kBlock; ++i) nibbles[i] |= (levels[i] & 15) << block % 2 * 4;
    for (int i = 0; i < kBlock && bits == 5; ++i) out[16 + i] |= levels[i] / 16 << block;
  }
}

// Drops the low bits of a float, rounding ties to even.
uint32_t ShiftRounding(uint32_t bits, int shift) {
  return (bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

}  // namespace

// With no early exit, so that it takes vectors.
bool AllFinite(std::span<const float> values) {
  int32_t largest = 0;
  for (const float value : values)
    largest = std::max(largest, std::bit_cast<int32_t>(value) & INT32_MAX);
  return largest < 0x7F800000;
}

uint16_t NarrowF16(float value) {
  const float magnitude = std::min(std::abs(value), 65536.0F);
  // Adding a half leaves a subnormal's steps as the sum's lowest bits.
  const uint32_t bits = magnitude < 0x1p-14F
                            ? std::bit_cast<uint32_t>(magnitude + 0.5F) & 0x7FF
                            : ShiftRounding(std::bit_cast<uint32_t>(magnitude) - (112U << 23), 13);
  return static_cast<uint16_t>((std::signbit(value) ? 0x8000 : 0) | bits);
}

void RoundValues(DType type, const float* values, int64_t count, std::byte* out) {
  if (type == DType::kF32) return void(std::memcpy(out, values, count * sizeof(float)));
  const DTypeInfo& info = InfoOf(type);
  auto* unit = reinterpret_cast<uint8_t*>(out);
  std::fill_n(unit, StoredBytes(type, count), 0);
  for (const float* end = values + count; values < end; values += info.values, unit += info.bytes) {
    if (type == DType::kBF16) {
      const auto bits = static_cast<uint16_t>(ShiftRounding(std::bit_cast<uint32_t>(*values), 16));
      std::memcpy(unit, &bits, sizeof bits);
    } else if (type == DType::kF16) {
      PutF16(*values, unit);
    } else if (info.values == kBlock) {
      RoundBlock(info.scheme.bits, values, unit);
    } else if (type == DType::kQ6K) {
      RoundQ6K(values, unit);
    } else {
      RoundQ4OrQ5K(info.scheme.bits, values, unit);
    }
  }
}

}  // namespace mx
