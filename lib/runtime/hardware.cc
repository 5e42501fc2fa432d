#include "runtime/hardware.h"

#include <algorithm>
#include <numeric>

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/cpu_experts.h"
#include "backends/cpu/pack.h"
#include "backends/own_plugins.h"
#include "backends/plugin_device.h"
#include "backends/plugin_registry.h"
#include "backends/self_check.h"
#include "base/system.h"

namespace mx {
namespace {

constexpr std::string_view kCpu = "cpu";

// A machine with no plugin or no driver has none.
int CountGpus() {
  try {
    return LoadCudaPlugin().CountDevices();
  } catch (const Error& error) {
    if (error.code() != Code::kNotFound) throw;
    return 0;
  }
}

std::vector<DeviceRequest> Requests(const ModelOptions& options) {
  std::vector<DeviceRequest> requests = ParseDeviceList(options.devices);
  const bool automatic = requests.size() == 1 && requests[0].kind == kAuto;
  if (automatic) {
    requests.clear();
    const int count = CountGpus();
    for (int number = 0; number < (options.ranks ? std::min(count, 1) : count); ++number) {
      requests.push_back({std::string(kCuda), number, std::nullopt, !options.ranks});
    }
  }
  if (automatic || requests.empty()) requests.push_back(ParseDeviceList(kCpu)[0]);
  for (DeviceRequest& request : requests) {
    if (request.kind != kCuda || request.numbered || !options.ranks) continue;
    request.number = options.ranks->local_rank % std::max(LoadCudaPlugin().CountDevices(), 1);
  }
  CheckDistinct(requests);
  return requests;
}

std::vector<int> NumbersOf(std::string_view kind, std::span<const DeviceRequest> requests) {
  std::vector<int> numbers;
  for (const DeviceRequest& request : requests) {
    if (request.kind == kind) numbers.push_back(request.number);
  }
  return numbers;
}

std::vector<cpu::ThreadGroup> PlanGroups(std::span<const DeviceRequest> requests, int threads) {
  std::vector<int> numbers = NumbersOf(kCpu, requests);
  // Loading needs threads, and perhaps the trunk, even if every expert is elsewhere.
  if (numbers.empty()) numbers.push_back(0);
  return cpu::PlanThreadGroups(numbers, threads, NumaNodes(), TotalMemory());
}

ThreadTeam StartTeam(std::span<const cpu::ThreadGroup> groups) {
  std::vector<std::vector<int>> cpus;
  for (const cpu::ThreadGroup& group : groups) cpus.insert(cpus.end(), group.threads, group.cpus);
  return ThreadTeam(static_cast<int>(cpus.size()), cpus);
}

}  // namespace

Hardware::Hardware(const ModelOptions& options, std::span<const Layout> layouts)
    : requests_(Requests(options)),
      groups_(PlanGroups(requests_, options.threads)),
      budget_(options.memory_limit),
      team_(StartTeam(groups_)),
      cpu_(cpu::MakeBackend(Crew(team_), options.kv, budget_)) {
  const std::vector<int> numbers = NumbersOf(kCuda, requests_);
  if (numbers.empty()) return;
  gpus_ = LoadCudaPlugin().Open(
      {.numbers = numbers,
       .kv = options.kv,
       .timeout = options.ranks ? options.ranks->timeout : kDefaultTimeout,
       .network_interface = options.ranks ? options.ranks->network_interface : kLoopback,
       .pack = [this](const MatrixSource& source, WeightFormat format, bool live, std::byte* out) {
         cpu::PackRowMajor(source, format, live ? Crew() : Crew(team_), out);
       }});
  MemoryBudget unlimited(0);
  const std::unique_ptr<Backend> reference = cpu::MakeBackend(Crew(), options.kv, unlimited);
  for (int index = 0; index < std::ssize(numbers); ++index) {
    CheckAgainst(*reference, gpus_->backend(index), Concat(kCuda, ":", numbers[index]), layouts,
                 /*trunk=*/index == 0);
  }
}

std::vector<std::unique_ptr<ExpertDevice>> Hardware::OpenDevices(WeightFormat format,
                                                                 const TrunkNeeds& trunk) {
  auto cpus = cpu::MakeExpertDevices(groups_, team_, format, budget_);
  auto next_cpu = cpus.begin();
  int next_gpu = 0;
  std::vector<std::unique_ptr<ExpertDevice>> devices;
  for (const DeviceRequest& request : requests_) {
    ExpertDevice& device = *devices.emplace_back(
        request.kind == kCpu    ? std::move(*next_cpu++)
        : request.kind == kCuda ? gpus_->OpenExperts(next_gpu++, format)
                                : OpenPluginDevice(request.kind, request.number, format));
    if (device.info().is_gpu) LeaveRoom(device, trunk);
    if (request.memory_bytes) device.CapMemory(*request.memory_bytes);
  }
  return devices;
}

// Experts get what is left of a GPU's free memory.
void Hardware::LeaveRoom(ExpertDevice& gpu, const TrunkNeeds& trunk) {
  const DeviceInfo& info = gpu.info();
  const int64_t needed = trunk.workspace_bytes + (info.has_trunk ? trunk.weight_bytes : 0);
  if (needed > info.memory_bytes) {
    Fail(Code::kOutOfMemory, info.name, " has ", FormatBytes(info.memory_bytes),
         " free, but needs ", FormatBytes(needed), " before any expert");
  }
  const int64_t left = info.memory_bytes - needed;
  const int64_t for_scratch = left / 20;
  const int64_t for_kv = info.has_trunk ? std::min(trunk.kv_bytes, left / 8) : 0;
  gpu.CapMemory(left - for_scratch - for_kv);
}

bool UsesGpu(const ModelOptions& options) {
  return std::ranges::any_of(ParseDeviceList(options.devices), [](const DeviceRequest& request) {
    return request.kind == kCuda || (request.kind == kAuto && CountGpus() > 0);
  });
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
  for (int number = 0, count = CountGpus(); number < count; ++number) {
    devices.push_back(LoadCudaPlugin().Describe(number));
  }
  for (DeviceInfo& device : ListPluginDevices()) devices.push_back(std::move(device));
  return devices;
}

}  // namespace mx
