// What nvcc gives kernels, for the host. Every CUDA source is compiled with this in front.
// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include <cuda_runtime_api.h>

// Blocks run one at a time.
#undef __shared__
#define __shared__ static
#undef __launch_bounds__
#define __launch_bounds__(...)

extern uint3 threadIdx;
extern uint3 blockIdx;
extern dim3 blockDim;
extern dim3 gridDim;

void __syncthreads();
float __shfl_xor_sync(unsigned lanes, float value, int gap);

using std::max;
using std::min;

inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline int __float2int_rn(float value) {
  return std::isnan(value) ? 0 : static_cast<int>(std::nearbyint(value));
}
inline uint4 __ldcs(const uint4* from) { return *from; }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  unsigned picked = 0;
  for (int i = 0; i < 4; ++i)
    picked |= static_cast<unsigned>(bytes >> 8 * (selectors >> 4 * i & 7) & 0xFF) << 8 * i;
  return picked;
}
inline int __dp4a(int a, int b, int sum) {
  for (int shift = 0; shift < 32; shift += 8) {
    sum += static_cast<int8_t>(a >> shift) * static_cast<int8_t>(b >> shift);
  }
  return sum;
}
// NOLINTEND(bugprone-reserved-identifier)
