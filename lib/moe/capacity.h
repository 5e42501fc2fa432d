#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "backends/backend.h"

namespace mx {

// How many of a group of rows one expert serves. At most one of the two is set.
struct Capacity {
  std::optional<int64_t> tokens;
  // A multiple of an even share.
  double factor = 0;

  bool limited() const { return tokens || factor > 0; }
};

// Drops the choices that find their expert full. All first choices are served before any second,
// each in row order. `served` is scratch space, with a place for each expert.
void DropOverflow(const Capacity& capacity, std::span<Choice> choices, int64_t choices_per_row,
                  std::span<int32_t> served);

}  // namespace mx
