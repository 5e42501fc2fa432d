#include "runtime/hardware.h"

#include <algorithm>
#include <numeric>

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/cpu_experts.h"
#include "backends/plugin_device.h"
#include "backends/plugin_registry.h"
#include "base/system.h"

namespace mx {
namespace {

constexpr std::string_view kCpu = "cpu";

std::vector<DeviceRequest> Requests(const ModelOptions& options) {
  std::vector<DeviceRequest> requests = ParseDeviceList(options.devices);
  return requests.empty() ? ParseDeviceList(kCpu) : requests;
}

std::vector<cpu::ThreadGroup> PlanGroups(std::span<const DeviceRequest> requests, int threads) {
  std::vector<int> numbers;
  for (const DeviceRequest& request : requests) {
    if (request.kind == kCpu) numbers.push_back(request.number);
  }
  // The trunk needs threads even if every expert is elsewhere.
  if (numbers.empty()) numbers.push_back(0);
  return cpu::PlanThreadGroups(numbers, threads, NumaNodes(), TotalMemory());
}

ThreadTeam StartTeam(std::span<const cpu::ThreadGroup> groups) {
  std::vector<std::vector<int>> cpus;
  for (const cpu::ThreadGroup& group : groups) cpus.insert(cpus.end(), group.threads, group.cpus);
  return ThreadTeam(static_cast<int>(cpus.size()), cpus);
}

}  // namespace

Hardware::Hardware(const ModelOptions& options)
    : requests_(Requests(options)),
      groups_(PlanGroups(requests_, options.threads)),
      budget_(options.memory_limit),
      team_(StartTeam(groups_)),
      backend_(cpu::MakeBackend(Crew(team_), options.kv, budget_)) {}

std::vector<std::unique_ptr<ExpertDevice>> Hardware::OpenDevices(WeightFormat format) {
  auto cpus = cpu::MakeExpertDevices(groups_, team_, format, budget_);
  auto next_cpu = cpus.begin();
  std::vector<std::unique_ptr<ExpertDevice>> devices;
  for (const DeviceRequest& request : requests_) {
    devices.push_back(request.kind == kCpu
                          ? std::move(*next_cpu++)
                          : OpenPluginDevice(request.kind, request.number, format));
    if (request.memory_bytes) devices.back()->CapMemory(*request.memory_bytes);
  }
  return devices;
}

std::vector<DeviceInfo> AvailableDevices() {
  const std::vector<NumaNode> nodes = NumaNodes();
  std::vector<int> numbers(std::max<size_t>(nodes.size(), 1));
  std::iota(numbers.begin(), numbers.end(), 0);
  std::vector<DeviceInfo> devices;
  for (const auto& group :
       cpu::PlanThreadGroups(numbers, DefaultThreadCount(), nodes, TotalMemory())) {
    devices.push_back(group.Describe());
  }
  for (DeviceInfo& device : ListPluginDevices()) devices.push_back(std::move(device));
  return devices;
}

}  // namespace mx
