#pragma once

#include <optional>
#include <span>

#include "moe/placement.h"

namespace mx {

// A move loads new copies before it evicts old ones. Where one of the `bounded` devices has no room
// for both, this gives a placement to pass through, in which the experts that leave it are already
// elsewhere. Unset if the move can be made at once; fails if there is nowhere for them to go.
std::optional<Placement> FindStopover(const Placement& from, const Placement& to, DeviceSet bounded,
                                      std::span<const Site> sites, Footprints footprints);

}  // namespace mx
