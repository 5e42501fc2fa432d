// Toolkit.cmake builds this to see whether nvcc can use a host compiler. It includes what the
// kernels do, since a mismatch may show only in one of these headers.
#include <array>
#include <bit>
#include <cmath>
#include <span>
#include <string_view>

#include <cuda_bf16.h>
#include <cuda_fp16.h>

__global__ void Probe(float* value) { *value = expf(*value); }

int main() { return std::bit_cast<int>(0.0F); }
