#include "checkpoint/tensor.h"

#include <algorithm>
#include <format>
#include <functional>
#include <numeric>

#include "checkpoint/blocks.h"

namespace mx {

std::optional<DType> FindDType(std::string_view name) {
  const auto* found = std::ranges::find(kDTypes, name, &DTypeInfo::name);
  if (found == kDTypes.end()) return std::nullopt;
  return static_cast<DType>(found - kDTypes.begin());
}

int64_t CountValues(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, CheckedProduct);
}

std::string FormatShape(const Shape& shape) { return std::format("[{}]", JoinNames(shape)); }

MatrixSource MatrixOf(std::span<const float> values, int64_t columns) {
  return {std::make_shared<MemorySource>(std::as_bytes(values)), 0, DType::kF32,
          std::ssize(values) / columns, columns};
}

void MatrixSource::ReadAsFloats(float* out) const {
  if (type == DType::kF32) return Read(reinterpret_cast<std::byte*>(out));
  std::vector<std::byte> stored(bytes());
  Read(stored.data());
  WidenValues(type, stored.data(), size(), out);
}

}  // namespace mx
