#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backends/backend.h"
#include "backends/cpu/thread_groups.h"
#include "backends/expert_device.h"
#include "base/memory.h"
#include "base/pinned.h"
#include "base/thread_team.h"
#include "runtime/blueprint.h"
#include "runtime/device_list.h"

namespace mx {

// The threads, memory and devices that a model's options name.
class Hardware : Pinned {
 public:
  explicit Hardware(const ModelOptions& options);

  int threads() const { return team_.size(); }
  MemoryBudget& budget() { return budget_; }
  Backend& backend() { return *backend_; }

  // In the order named. They must not outlive this object.
  std::vector<std::unique_ptr<ExpertDevice>> OpenDevices(WeightFormat format);

 private:
  std::vector<DeviceRequest> requests_;
  std::vector<cpu::ThreadGroup> groups_;
  MemoryBudget budget_;
  ThreadTeam team_;
  std::unique_ptr<Backend> backend_;
};

// The devices that could be named on this machine.
std::vector<DeviceInfo> AvailableDevices();

}  // namespace mx
