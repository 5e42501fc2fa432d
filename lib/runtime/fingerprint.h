#pragma once

#include <cstdint>

#include "runtime/blueprint.h"

namespace mx {

// Tells models apart by their maths, and by every weight's shape, type and a sample of its values.
// Snapshots hold it, so it must stay the same from one version to the next.
int64_t Fingerprint(const Blueprint& blueprint);

}  // namespace mx
