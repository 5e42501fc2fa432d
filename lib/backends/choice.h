// A router's results. CUDA kernels include this, so it must stay plain C++20.
#pragma once

#include <cstdint>

namespace mx {

// One of the experts that the router picked for a row.
struct Choice {
  static constexpr int32_t kDropped = -2;

  int32_t expert = 0;
  // NaN if the row's router logits were not finite.
  float weight = 0;
  // The row of the experts' output that holds the result; negative if the expert was not run.
  int32_t slot = -1;

  // Whether the expert had no capacity for it.
  bool dropped() const { return slot == kDropped; }
};

constexpr int32_t kMaxRouterGroups = 64;
// Added to sums of weights, since sigmoids may all be 0.
constexpr float kTinyWeight = 1e-20F;

}  // namespace mx
