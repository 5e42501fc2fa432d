#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "moe/layer_load.h"

namespace mx {

struct LayerProblem {
  const LayerDemand& demand;
  std::span<const DevicePace> devices;
  // The copies that each device, and all together, have room for: at least one for each expert.
  std::span<const int64_t> slots;
  int64_t all_slots;
  // Where each expert is now. Staying there costs nothing.
  std::span<const DeviceSet> current;
};

struct LayerPlan {
  std::vector<DeviceSet> holders;
  double busiest_time;
  // That time, and the penalties for new copies and replicas.
  double cost;
};

// The time that the layer would take if its rows were shared out perfectly, with no transfers.
double EvenTime(const LayerDemand& demand, std::span<const DevicePace> devices);

// Local search for the placement with the least busy busiest device, where every new copy and
// every replica must pay for itself. Its effort is bounded, and it is deterministic.
LayerPlan SearchLayer(const LayerProblem& problem);

}  // namespace mx
