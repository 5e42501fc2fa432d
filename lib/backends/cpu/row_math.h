// Operations on one row of floats.
#pragma once

#include <cstdint>
#include <span>

#include "backends/cpu/layout.h"

namespace mx::cpu {

// These read and write the padding that fills a row of activations to whole blocks.

// Writes rows of ActivationBlocks, `out_stride` bytes apart.
void QuantizeRows(InputForm form, const Rows& in, std::byte* out, int64_t out_stride);
// total += scale * in
void AddScaled(const float* in, float scale, int64_t width, float* total);
// out = f(gate) * up, or for ReLU, which reads no gate, max(up, 0)
void Activate(Activation activation, const float* gate, const float* up, int64_t width, float* out);
// Returns how many of the columns are not zero. Their list needs as much room as the row.
int64_t ListNonzeros(const float* row, int64_t width, int32_t* columns);

// These need no padding.

// `out` may be the row itself.
void Normalize(std::span<const float> row, const float* weight, float epsilon, bool centers,
               float* out);
bool AllFinite(std::span<const float> row);
float Highest(std::span<const float> row);
// Returns the sum of exp((row - highest) * scale). The terms go to `out`, which may be the row
// itself, or null.
float Exponentiate(std::span<const float> row, float highest, float scale, float* out);

// Scales each whole block of 32, and puts it through the Hadamard transform. The rest stays.
void MixBlocks(float* values, int64_t count, float scale);

}  // namespace mx::cpu
