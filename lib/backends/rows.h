// Views of activations. CUDA kernels include this, so it must stay plain C++20.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace mx {

// A view of activations: `count` rows of `width` floats, `stride` floats apart.
struct Rows {
  float* data = nullptr;
  int64_t count = 0;
  int64_t width = 0;
  int64_t stride = 0;

  constexpr float* operator[](int64_t row) const { return data + row * stride; }
  std::span<float> Row(int64_t row) const { return {(*this)[row], static_cast<size_t>(width)}; }
  Rows Slice(int64_t first, int64_t rows) const { return {(*this)[first], rows, width, stride}; }
  Rows First(int64_t rows) const { return Slice(0, rows); }
};

// `width` floats from each of a row's heads, which start `step` apart. They need no padding.
struct Heads {
  float* data = nullptr;
  int64_t rows = 0;
  int64_t stride = 0;
  int64_t count = 0;
  int64_t step = 0;
  int64_t width = 0;

  // From `first` on in each of the `count` equal parts of a row.
  static Heads Of(Rows rows, int64_t count, int64_t first, int64_t width) {
    return {rows.data + first, rows.count, rows.stride, count, rows.width / count, width};
  }
  static Heads Of(Rows rows, int64_t count = 1) { return Of(rows, count, 0, rows.width / count); }

  constexpr float* At(int64_t row, int64_t head) const { return data + row * stride + head * step; }
};

}  // namespace mx
