// What kernels assume of backend.h, which they cannot include. Their launchers assert each one.
#pragma once

#include <cstdint>

namespace mx::cuda {

constexpr int kPage = 64;
constexpr int kMaxGroups = 64;
constexpr float kTinySum = 1e-20F;

struct DeviceChoice {
  int32_t expert = 0;
  float weight = 0;
  int32_t slot = -1;
};

}  // namespace mx::cuda
