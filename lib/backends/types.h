// What both seams, Backend and ExpertDevice, speak in.
#pragma once

#include <array>
#include <cstdint>
#include <memory>

#include "backends/activation.h"
#include "backends/encoding.h"
#include "backends/rows.h"
#include "base/function_ref.h"
#include "checkpoint/tensor.h"

namespace mx {

// The values are those of mx_weights.
enum class WeightFormat : int32_t { kStored = 0, kQ8 = 1, kQ4 = 2 };

// Rows with the memory behind them.
struct OwnedRows : Rows {
  std::shared_ptr<void> memory;
};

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
