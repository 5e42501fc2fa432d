#pragma once

#include <span>
#include <string_view>

#include "backends/backend.h"
#include "backends/layout.h"

namespace mx {

// Runs each operation on a tiny input on both backends, with weights in each of `layouts`, and
// fails at the first on which they differ. Without `trunk`, it runs only what experts need.
void CheckAgainst(Backend& reference, Backend& tested, std::string_view name,
                  std::span<const Layout> layouts, bool trunk);

// The distance between them, as a share of the second's length.
double RelativeError(std::span<const float> actual, std::span<const float> expected);

}  // namespace mx
