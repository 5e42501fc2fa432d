#pragma once

#include <memory>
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
  using Devices = std::vector<std::unique_ptr<ExpertDevice>>;

  // GPUs are checked on weights in each of `layouts`.
  Hardware(const ModelOptions& options, std::span<const Layout> layouts);

  int threads() const { return team_.size(); }
  MemoryBudget& budget() { return budget_; }
  Backend& backend() { return gpus_ ? gpus_->backend(0) : *cpu_; }
  // Null if none is named.
  GpuSet* gpus() { return gpus_.get(); }

  // In the order named, and then the disk if the map or a lack of memory calls for it. They must
  // not outlive this object.
  Devices OpenDevices(const Blueprint& blueprint);
  // The first one named, for use without a model.
  std::unique_ptr<ExpertDevice> OpenFirstDevice(WeightFormat format);

 private:
  // Null where the disk is named, since that needs a checkpoint.
  Devices OpenMemoryDevices(WeightFormat format);
  static void LeaveRoom(ExpertDevice& gpu, const Blueprint& blueprint);
  std::unique_ptr<ExpertDevice> OpenDisk(const Blueprint& blueprint,
                                         std::optional<int64_t> cache_bytes);
  void SpillToDisk(const Blueprint& blueprint, Devices& devices);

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
