#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backends/backend.h"
#include "backends/cpu/thread_groups.h"
#include "backends/expert_device.h"
#include "backends/gpu.h"
#include "base/memory.h"
#include "base/pinned.h"
#include "base/thread_team.h"
#include "runtime/blueprint.h"
#include "runtime/device_list.h"

namespace mx {

// The threads, memory and devices that a model's options name.
class Hardware : Pinned {
 public:
  // What a GPU must hold besides experts.
  struct TrunkNeeds {
    int64_t weight_bytes = 0;
    int64_t workspace_bytes = 0;
    int64_t kv_bytes = 0;
  };

  // GPUs are checked on weights in each of `layouts`.
  Hardware(const ModelOptions& options, std::span<const Layout> layouts);

  int threads() const { return team_.size(); }
  MemoryBudget& budget() { return budget_; }
  Backend& backend() { return gpus_ ? gpus_->backend(0) : *cpu_; }
  // Null if none is named.
  GpuSet* gpus() { return gpus_.get(); }

  // In the order named. They must not outlive this object.
  std::vector<std::unique_ptr<ExpertDevice>> OpenDevices(WeightFormat format,
                                                         const TrunkNeeds& trunk);

 private:
  static void LeaveRoom(ExpertDevice& gpu, const TrunkNeeds& trunk);

  std::vector<DeviceRequest> requests_;
  std::vector<cpu::ThreadGroup> groups_;
  MemoryBudget budget_;
  ThreadTeam team_;
  std::unique_ptr<Backend> cpu_;
  std::unique_ptr<GpuSet> gpus_;
};

// Whether a model with these options would have its trunk on a GPU.
bool UsesGpu(const ModelOptions& options);

// The devices that could be named on this machine.
std::vector<DeviceInfo> AvailableDevices();

}  // namespace mx
