// Activation functions. CUDA kernels include this, so it must stay plain C++20.
#pragma once

#include <cstdint>

namespace mx {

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

}  // namespace mx
