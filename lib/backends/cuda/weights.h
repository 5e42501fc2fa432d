#pragma once

#include <memory>

#include "backends/cuda/kernels/operands.h"
#include "backends/cuda/runtime.h"
#include "backends/gpu.h"
#include "base/memory.h"

namespace mx::cuda {

// Of a matrix that lies `offset` bytes into some weights.
MatrixView ViewOf(const RowMajorLayout& layout, int64_t offset);

// What all the experts of a layer have in common, so that an address is enough to run one.
struct BlockShape {
  // A lone matrix is `up`.
  RowMajorLayout gate;
  RowMajorLayout up;
  RowMajorLayout down;
  Activation activation = Activation::kGatedSilu;

  static BlockShape Of(const FeedForwardSource& source, WeightFormat format) {
    return {RowMajorLayout::Of(source.gate, format), RowMajorLayout::Of(source.up, format),
            RowMajorLayout::Of(source.down, format), source.activation};
  }
  bool operator==(const BlockShape&) const = default;

  int64_t gate_at() const { return up.bytes(); }
  int64_t down_at() const { return gate_at() + gate.bytes(); }
  // Those of gate, up and down follow one another as floats. 0 if there are none.
  int64_t biases_at() const {
    return activation == Activation::kClampedSwiglu ? down_at() + down.bytes() : 0;
  }
  int64_t down_bias_at() const { return biases_at() == 0 ? 0 : biases_at() + 8 * up.rows; }
  int64_t bytes() const {
    return biases_at() == 0 ? down_at() + down.bytes() : down_bias_at() + 4 * down.rows;
  }
  // One kernel reads gate and up together.
  bool runnable() const { return gate.rows == 0 || gate.layout == up.layout; }
};

struct DeviceWeights : Weights {
  static const DeviceWeights& Of(const Weights& weights) {
    return static_cast<const DeviceWeights&>(weights);
  }
  // Of a vector; null for null.
  static const float* ValuesOf(const Weights* vector) {
    return vector != nullptr ? reinterpret_cast<const float*>(Of(*vector).memory.get()) : nullptr;
  }

  BlockShape shape;
  DeviceMemory memory;
};

// Brings weights to one GPU on a stream of its own, so that steps go on meanwhile.
class WeightLoader {
 public:
  WeightLoader(int device, const GpuOptions& options)
      : device_(device), options_(options), stream_(NewStream(device)) {}

  std::unique_ptr<Weights> Load(const FeedForwardSource& source, WeightFormat format, bool live);
  // Widened to F32.
  std::unique_ptr<Weights> LoadVector(const MatrixSource& source);

 private:
  int device_;
  const GpuOptions& options_;
  OwnedStream stream_;
  Buffer packed_;
};

}  // namespace mx::cuda
