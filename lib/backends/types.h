// What both seams, Backend and ExpertDevice, speak in.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>

#include "base/function_ref.h"
#include "checkpoint/tensor.h"

namespace mx {

// The values are those of mx_weights and mx_kv.
enum class WeightFormat : int32_t { kStored = 0, kQ8 = 1, kQ4 = 2 };
enum class KvType : int32_t { kF16 = 0, kF32 = 1, kQ8 = 2 };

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

// Rows with the memory behind them.
struct OwnedRows : Rows {
  std::shared_ptr<void> memory;
};

// The values are those of MX_ACTIVATION_*, where each has its formula.
enum class Activation : int32_t {
  kGatedSilu = 1,
  kRelu = 2,
  kGatedGeluTanh = 3,
  kGatedGelu = 4,
  kClampedSwiglu = 5
};
constexpr float kSwigluLimit = 7;
constexpr float kSwigluSharpness = 1.702F;

// An expert, or the feed-forward block of a dense layer. With kRelu, `gate` is empty.
struct FeedForwardSource {
  MatrixSource gate;
  MatrixSource up;
  MatrixSource down;
  Activation activation = Activation::kGatedSilu;
  // For gate, up and down. Only kClampedSwiglu has them.
  std::array<MatrixSource, 3> biases = {};

  std::array<const MatrixSource*, 3> matrices() const { return {&gate, &up, &down}; }
  int64_t size() const { return Sum(&MatrixSource::size); }
  int64_t bytes() const { return Sum(&MatrixSource::bytes); }

 private:
  int64_t Sum(int64_t (MatrixSource::*measure)() const) const {
    int64_t sum = (gate.*measure)() + (up.*measure)() + (down.*measure)();
    for (const MatrixSource& bias : biases) sum += (bias.*measure)();
    return sum;
  }
};

// Weights as their owner packed them. Only the backend or device that made them can use them.
class Weights {
 public:
  virtual ~Weights() = default;
};

// Told how many more stored bytes have been loaded. It throws to cancel.
using LoadProgress = FunctionRef<void(int64_t bytes)>;

}  // namespace mx
