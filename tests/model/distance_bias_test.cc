#include "model/distance_bias.h"

#include <gmock/gmock.h>

namespace mx {
namespace {

std::vector<int64_t> FirstDistancesOfWideBuckets(bool causal) {
  const DistanceBuckets buckets = {32, 128};
  std::vector<int64_t> firsts;
  for (int64_t gap = causal ? 16 : 8; gap < 1000; ++gap) {
    if (buckets.Of(-gap, causal) != buckets.Of(1 - gap, causal)) firsts.push_back(gap);
  }
  return firsts;
}

TEST(DistanceBuckets, HaveTheEdgesOfTraining) {
  EXPECT_THAT(FirstDistancesOfWideBuckets(false),
              testing::ElementsAre(8, 12, 16, 23, 32, 46, 64, 91));
  EXPECT_THAT(
      FirstDistancesOfWideBuckets(true),
      testing::ElementsAre(16, 19, 21, 24, 27, 31, 35, 40, 46, 52, 59, 67, 77, 87, 99, 113));
}

}  // namespace
}  // namespace mx
