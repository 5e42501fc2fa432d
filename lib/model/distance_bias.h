// T5's relative position bias.
#pragma once

#include <cstdint>

#include "backends/backend.h"

namespace mx {

// Near distances have a bucket each, and farther ones share, on a logarithmic scale.
struct DistanceBuckets {
  int64_t count = 0;
  // From here on, all are in the last bucket.
  int64_t max_distance = 0;

  // `distance` is the key's position less the query's. Unless causal, each side has half of them.
  int64_t Of(int64_t distance, bool causal) const;
  // For AttentionShape::bias_reach.
  int64_t reach() const { return max_distance + kPagePositions; }
};

// Turns a checkpoint's [bucket][head] table into AttentionInputs::distance_bias.
MatrixSource SpellOutByDistance(const MatrixSource& by_bucket, const DistanceBuckets& buckets,
                                bool causal);

}  // namespace mx
