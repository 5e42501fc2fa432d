#include "checkpoint/tensor.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace mx {
namespace {

float WidenBf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

float WidenF16(uint16_t bits) {
  const uint32_t sign = uint32_t{bits & 0x8000U} << 16;
  const uint32_t magnitude = uint32_t{bits & 0x7FFFU} << 13;
  const bool finite = (bits & 0x7C00) != 0x7C00;
  // Multiplying moves the exponent's bias, and normalises subnormals on the way.
  return finite ? std::bit_cast<float>(sign | magnitude) * 0x1p112F
                : std::bit_cast<float>(sign | magnitude | 0x7F800000U);
}

}  // namespace

std::optional<DType> FindDType(std::string_view name) {
  if (name == "F32") return DType::kF32;
  if (name == "F16") return DType::kF16;
  if (name == "BF16") return DType::kBF16;
  return std::nullopt;
}

MatrixSource MatrixOf(std::span<const float> values, int64_t columns) {
  return {std::make_shared<MemorySource>(std::as_bytes(values)), 0, DType::kF32,
          std::ssize(values) / columns, columns};
}

void MatrixSource::ReadAsFloats(float* out) const {
  if (type == DType::kF32) return Read(reinterpret_cast<std::byte*>(out));
  std::vector<uint16_t> stored(size());
  Read(reinterpret_cast<std::byte*>(stored.data()));
  if (type == DType::kF16) {
    std::ranges::transform(stored, out, WidenF16);
  } else {
    std::ranges::transform(stored, out, WidenBf16);
  }
}

}  // namespace mx
