#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backends/backend.h"
#include "backends/expert_device.h"
#include "moe/sparse_layers.h"

namespace mx {

struct MoeShape {
  SparseLayers layers;
  int64_t experts = 0;
  int64_t experts_per_token = 0;
  RouterRule rule;
  // Of the experts' weighted sum.
  float scale = 1;
};

struct DeviceWork {
  int64_t rows = 0;
  double seconds = 0;
  CacheCounts cache;

  void operator+=(const DeviceWork& more) {
    rows += more.rows;
    seconds += more.seconds;
    cache += more.cache;
  }
};

// What the routers chose and the devices did in one forward pass.
class RoutingRecord {
 public:
  RoutingRecord(const MoeShape& shape, int64_t devices)
      : experts_(shape.experts),
        per_row_(shape.experts_per_token),
        probability_sums_(shape.layers.size() * shape.experts),
        work_(devices) {}

  // The pass goes through the layers from `first_layer` up to `end_layer`.
  void Begin(int64_t rows, int64_t first_layer, int64_t end_layer) {
    rows_ = rows;
    first_layer_ = first_layer;
    end_layer_ = end_layer;
    choices_.resize((end_layer - first_layer) * rows * per_row_);
    probability_sums_.assign(probability_sums_.size(), 0);
    work_.assign(work_.size(), {});
  }

  int64_t rows() const { return rows_; }
  int64_t first_layer() const { return first_layer_; }
  int64_t end_layer() const { return end_layer_; }

  std::span<Choice> choices(int64_t layer) {
    return std::span(choices_).subspan(Start(layer, 0), rows_ * per_row_);
  }
  std::span<const Choice> choices(int64_t layer, int64_t row) const {
    return std::span(choices_).subspan(Start(layer, row), per_row_);
  }

  double* probability_sums(int64_t layer) { return &probability_sums_[layer * experts_]; }
  std::span<const double> probability_sums() const { return probability_sums_; }

  std::span<DeviceWork> work() { return work_; }
  std::span<const DeviceWork> work() const { return work_; }

 private:
  int64_t Start(int64_t layer, int64_t row) const {
    return ((layer - first_layer_) * rows_ + row) * per_row_;
  }

  int64_t experts_;
  int64_t per_row_;
  int64_t rows_ = 0;
  int64_t first_layer_ = 0;
  int64_t end_layer_ = 0;
  std::vector<Choice> choices_;
  std::vector<double> probability_sums_;
  std::vector<DeviceWork> work_;
};

}  // namespace mx
