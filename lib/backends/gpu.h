// What the CUDA plugin offers.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backends/backend.h"
#include "backends/collective.h"
#include "backends/expert_device.h"
#include "backends/layout.h"

namespace mx {

struct GpuOptions {
  // The first has the trunk.
  std::vector<int> numbers;
  KvType kv = KvType::kF16;
  // How long to wait for any one piece of work.
  Clock::duration timeout{};
  // Where NCCL may listen.
  std::string network_interface;
  // Reads a matrix into host memory in its RowMajorLayout. With `live`, steps are running.
  std::function<void(const MatrixSource&, WeightFormat, bool live, std::byte* out)> pack;
};

// The GPUs of one model. All that it hands out must be gone before it is.
class GpuSet : Pinned {
 public:
  virtual ~GpuSet() = default;

  // `index` counts GpuOptions::numbers. Only the first backend is for a model; the rest are there
  // to be checked.
  virtual Backend& backend(int index) = 0;
  // It takes rows in the first backend's memory.
  virtual std::unique_ptr<ExpertDevice> OpenExperts(int index, WeightFormat format) = 0;

  // Of the first GPU. Ranks that join must differ in it.
  virtual int64_t Identity() const = 0;
  // One rank makes the ticket, and all then join with it. Rows travel between their first GPUs.
  virtual std::string NewTicket() = 0;
  virtual std::unique_ptr<Collective> JoinRanks(const std::string& ticket, int rank, int count) = 0;
};

class CudaPlugin {
 public:
  // Both fail, with the reason, where there is no driver.
  virtual int CountDevices() const = 0;
  virtual DeviceInfo Describe(int number) const = 0;
  virtual std::unique_ptr<GpuSet> Open(GpuOptions options) const = 0;

 protected:
  ~CudaPlugin() = default;
};

}  // namespace mx
