#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backends/cpu/thread_groups.h"
#include "backends/expert_device.h"
#include "base/memory.h"
#include "base/thread_team.h"

namespace mx::cpu {

// A device for each group. Groups on the same NUMA node share one copy of an expert, so moving or
// replicating it among them is free. The team and the budget must outlive the devices.
std::vector<std::unique_ptr<ExpertDevice>> MakeExpertDevices(std::span<const ThreadGroup> groups,
                                                             ThreadTeam& team, WeightFormat format,
                                                             MemoryBudget& budget);

}  // namespace mx::cpu
