#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backends/backend.h"

namespace mx {

struct MoeShape {
  int64_t layers = 0;
  int64_t experts = 0;
  int64_t experts_per_token = 0;
};

struct DeviceWork {
  int64_t rows = 0;
  double seconds = 0;
};

// What the routers chose and the devices did in one forward pass.
class RoutingRecord {
 public:
  RoutingRecord(const MoeShape& shape, int64_t devices)
      : shape_(shape), probability_sums_(shape.layers * shape.experts), work_(devices) {}

  void Begin(int64_t rows) {
    rows_ = rows;
    choices_.resize(shape_.layers * rows * shape_.experts_per_token);
    probability_sums_.assign(probability_sums_.size(), 0);
    work_.assign(work_.size(), {});
  }

  int64_t rows() const { return rows_; }

  std::span<Choice> choices(int64_t layer) {
    const int64_t count = rows_ * shape_.experts_per_token;
    return std::span(choices_).subspan(layer * count, count);
  }
  std::span<const Choice> choices(int64_t layer, int64_t row) const {
    return std::span(choices_).subspan((layer * rows_ + row) * shape_.experts_per_token,
                                       shape_.experts_per_token);
  }

  double* probability_sums(int64_t layer) { return &probability_sums_[layer * shape_.experts]; }
  std::span<const double> probability_sums() const { return probability_sums_; }

  std::span<DeviceWork> work() { return work_; }
  std::span<const DeviceWork> work() const { return work_; }

 private:
  MoeShape shape_;
  int64_t rows_ = 0;
  std::vector<Choice> choices_;
  std::vector<double> probability_sums_;
  std::vector<DeviceWork> work_;
};

}  // namespace mx
