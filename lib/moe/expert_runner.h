#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "backends/backend.h"
#include "backends/expert_device.h"
#include "base/memory.h"
#include "moe/routing_record.h"

namespace mx {

// Runs tasks on this process's devices, all at the same time. Rows start and end in the backend's
// memory, and are copied for devices that work on the host's.
class ExpertRunner {
 public:
  ExpertRunner(Backend& backend, std::span<const std::unique_ptr<ExpertDevice>> devices);

  void Clear();
  void Add(int64_t device, const ExpertTask& task) { tasks_[device].push_back(task); }
  void Run(Rows in, Rows out, std::span<DeviceWork> work);

 private:
  bool NeedsCopies(int64_t device) const;

  Backend& backend_;
  std::span<const std::unique_ptr<ExpertDevice>> devices_;
  std::vector<int64_t> wait_order_;
  std::vector<std::vector<ExpertTask>> tasks_;
  Buffer host_outputs_;
};

}  // namespace mx
