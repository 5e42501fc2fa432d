#pragma once

#include <cstdint>

#include "backends/cpu/layout.h"
#include "base/memory.h"
#include "base/thread_team.h"

namespace mx::cpu {

// Reads `source` a few rows at a time into `matrix`.
void Pack(const MatrixSource& source, const PackedMatrix& matrix, const Crew& crew);

// For rows that have been read already. `first_row` must start a panel.
void PackStrip(const MatrixSource& strip, const std::byte* stored, const PackedMatrix& matrix,
               int64_t first_row, Buffer& scratch);

// The same values, in the matrix's RowMajorLayout.
void PackRowMajor(const MatrixSource& source, WeightFormat format, const Crew& crew,
                  std::byte* out);

// Writes one row as floats, padded to whole blocks.
void UnpackRow(const PackedMatrix& matrix, int64_t row, float* out);

}  // namespace mx::cpu
