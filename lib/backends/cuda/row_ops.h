// The operations of Backend that need no matrix. Pointers are to device memory.
#pragma once

#include "backends/backend.h"
#include "backends/cuda/few_rows.h"
#include "backends/cuda/stream.h"

namespace mx::cuda {

void NormHeads(Stream& stream, Heads in, const float* weight, NormRule rule, Heads out);
// total += scale * in, times the sigmoid of each row's gate if there are any
void AddRows(Stream& stream, Rows in, float scale, Rows gates, Rows total);
void ShiftRows(Stream& stream, const float* bias, float limit, Rows rows);
// out = scale * in, with zeros where `out` is wider, or if the scale is 0
void ScaleHeads(Stream& stream, Heads in, float scale, Heads out);
// out[to[i]] = in[from[i]] for `count` rows, where a null list means i itself.
void CopyRows(Stream& stream, Rows in, const int32_t* from, int64_t count, const int32_t* to,
              Rows out);

// Delivers the routing's results at Finish, and returns the choices on the device. With `experts`,
// a table of their addresses, it also writes a job for each choice, whose slot is its own index.
const Choice* RouteRows(Stream& stream, const Routing& routing, const std::byte* const* experts,
                        RowJob* jobs);
void CombineRows(Stream& stream, Rows expert_outputs, const Choice* choices, int64_t per_row,
                 float scale, Rows total);

}  // namespace mx::cuda
