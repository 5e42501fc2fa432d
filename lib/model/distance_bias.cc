#include "model/distance_bias.h"

#include <algorithm>
#include <cmath>
#include <mdspan>
#include <vector>

namespace mx {

int64_t DistanceBuckets::Of(int64_t distance, bool causal) const {
  const int64_t side = causal ? count : count / 2;
  const int64_t first = !causal && distance > 0 ? side : 0;
  const int64_t gap = causal ? std::max<int64_t>(-distance, 0) : std::abs(distance);
  const int64_t exact = side / 2;
  if (gap < exact) return first + gap;
  // In F32 and in this order, as in training: some distances fall exactly on an edge.
  const auto span =
      static_cast<float>(std::log(static_cast<double>(max_distance) / static_cast<double>(exact)));
  const float place = std::log(static_cast<float>(gap) / static_cast<float>(exact)) / span *
                      static_cast<float>(side - exact);
  return first + std::min(side - 1, exact + static_cast<int64_t>(place));
}

MatrixSource SpellOutByDistance(const MatrixSource& by_bucket, const DistanceBuckets& buckets,
                                bool causal) {
  std::vector<float> stored(by_bucket.size());
  by_bucket.ReadAsFloats(stored.data());
  const std::mdspan table(stored.data(), by_bucket.rows, by_bucket.columns);
  std::vector<float> biases;
  for (int64_t head = 0; head < by_bucket.columns; ++head) {
    for (int64_t distance = -buckets.reach(); distance <= buckets.reach(); ++distance) {
      biases.push_back(table[buckets.Of(distance, causal), head]);
    }
  }
  return MatrixOf(biases, std::ssize(biases));
}

}  // namespace mx
