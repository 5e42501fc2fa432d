// Operations on one row of floats.
#pragma once

#include <cstdint>
#include <span>

#include "backends/cpu/layout.h"

namespace mx::cpu {

// These read and write the padding that fills a row of activations to whole blocks.

void QuantizeRow(const float* in, int64_t width, ActivationBlock* out);
void RmsNorm(const float* in, const float* weight, int64_t width, float epsilon, float* out);
// total += scale * in
void AddScaled(const float* in, float scale, int64_t width, float* total);
// out = silu(gate) * up
void GatedSilu(const float* gate, const float* up, int64_t width, float* out);

// These need no padding.

bool AllFinite(std::span<const float> row);
float Highest(std::span<const float> row);
// Returns the sum of exp((row - highest) * scale). The terms go to `out`, which may be the row
// itself, or null.
float Exponentiate(std::span<const float> row, float highest, float scale, float* out);

}  // namespace mx::cpu
