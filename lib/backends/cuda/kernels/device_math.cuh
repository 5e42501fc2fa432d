// What several kernels share. Kernels use no inline PTX, so that they also compile for the host.
#pragma once

#include <cmath>
#include <cstdint>

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "backends/cuda/kernels/kernel.h"

namespace mx::cuda {

// The simulator passes the address of a kernel's arguments, whatever their type.
#ifdef __CUDACC__
template <class Fields>
using Arguments = Fields;
#else
template <class Fields>
using Arguments = const Fields&;
#endif

template <class Fields>
Kernel<Fields> HandleOf(void (*kernel)(Arguments<Fields>)) {
  return {reinterpret_cast<const void*>(kernel)};
}

constexpr unsigned kAllLanes = 0xFFFFFFFF;

__device__ inline int Lane() { return static_cast<int>(threadIdx.x % kWarp); }
__device__ inline int64_t ItemInY() { return int64_t{blockIdx.y} * blockDim.x + threadIdx.x; }

// Both give every lane the result.
__device__ inline float WarpSum(float value) {
  for (int gap = kWarp / 2; gap > 0; gap /= 2) value += __shfl_xor_sync(kAllLanes, value, gap);
  return value;
}

__device__ inline float WarpMax(float value) {
  for (int gap = kWarp / 2; gap > 0; gap /= 2) {
    value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, gap));
  }
  return value;
}

__device__ inline bool WithinMagnitude(float value, float limit) { return fabsf(value) <= limit; }
constexpr float kLargestFloat = 0x1.FFFFFEp127F;

// Unlike fminf and fmaxf, it keeps a NaN.
__device__ inline float Clamp(float value, float limit) {
  return value > limit ? limit : (value < -limit ? -limit : value);
}

__device__ inline float Widen(float value) { return value; }
__device__ inline float Widen(__half value) { return __half2float(value); }

__device__ inline void Narrow(float value, float& out) { out = value; }
__device__ inline void Narrow(float value, __half& out) { out = __float2half(value); }
__device__ inline void Narrow(float value, __nv_bfloat16& out) { out = __float2bfloat16(value); }

}  // namespace mx::cuda
