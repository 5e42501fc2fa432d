#include "runtime/hardware.h"

#include <algorithm>
#include <format>
#include <numeric>
#include <ranges>

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/cpu_experts.h"
#include "backends/cpu/disk_experts.h"
#include "backends/cpu/pack.h"
#include "backends/own_plugins.h"
#include "backends/plugin_device.h"
#include "backends/plugin_registry.h"
#include "backends/self_check.h"
#include "base/system.h"
#include "moe/expert_directory.h"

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
  const bool mapped = std::ranges::any_of(
      options.expert_map->placements(),
      [](const auto& placement) { return std::ranges::count(placement.devices(), kDisk) > 0; });
  if (mapped && std::ranges::count(requests, kDisk, &DeviceRequest::kind) == 0)
    requests.push_back(ParseDeviceList(kDisk)[0]);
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

// The bytes of experts that the map and the defaults leave to the CPU, or to no device.
int64_t DefaultCpuShare(const Blueprint& blueprint,
                        std::span<const std::unique_ptr<ExpertDevice>> devices) {
  const MoeShape& moe = blueprint.spec.moe;
  const auto source = [&](int64_t layer, int64_t expert) -> const ExpertSource& {
    return blueprint.sources.experts[layer * moe.experts + expert];
  };
  std::vector<Site> sites;
  DeviceSet cpus = 0;
  for (const auto& device : devices) {
    if (device->info().kind == kCpu) cpus |= Only(std::ssize(sites));
    sites.push_back(SiteOf(device->info()));
  }
  const Placement placement =
      Placement::FromMap(*blueprint.options.expert_map, moe.layers, moe.experts, sites,
                         [&](int64_t layer, int64_t expert, int64_t device) {
                           return devices[device]->Footprint(source(layer, expert));
                         });
  int64_t bytes = 0;
  for (size_t i = 0; i < placement.all().size(); ++i) {
    if (placement.all()[i] != 0 && (placement.all()[i] & cpus) == 0) continue;
    bytes +=
        cpu::FeedForwardBytes(blueprint.sources.experts[i].matrices, blueprint.options.weights);
  }
  return bytes;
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
    CheckAgainst(*reference, gpus_->backend(index), std::format("{}:{}", kCuda, numbers[index]),
                 layouts,
                 /*trunk=*/index == 0);
  }
}

Hardware::Devices Hardware::OpenMemoryDevices(WeightFormat format) {
  auto cpus = cpu::MakeExpertDevices(groups_, team_, format, budget_);
  auto next_cpu = cpus.begin();
  int next_gpu = 0;
  Devices devices;
  for (const DeviceRequest& request : requests_) {
    devices.push_back(request.kind == kDisk  ? nullptr
                      : request.kind == kCpu ? std::move(*next_cpu++)
                      : request.kind == kCuda
                          ? gpus_->OpenExperts(next_gpu++, format)
                          : OpenPluginDevice(request.kind, request.number, format));
  }
  return devices;
}

std::unique_ptr<ExpertDevice> Hardware::OpenFirstDevice(WeightFormat format) {
  Devices devices = OpenMemoryDevices(format);
  if (!devices[0]) Fail(Code::kInvalidArgument, "'{}' can only be opened with a model", kDisk);
  return std::move(devices[0]);
}

Hardware::Devices Hardware::OpenDevices(const Blueprint& blueprint) {
  Devices devices = OpenMemoryDevices(blueprint.options.weights);
  for (size_t i = 0; i < devices.size(); ++i) {
    const std::optional<int64_t> cap = requests_[i].memory_bytes;
    if (!devices[i]) {
      devices[i] = OpenDisk(blueprint, cap);
      continue;
    }
    if (devices[i]->info().is_gpu) LeaveRoom(*devices[i], blueprint);
    if (cap) devices[i]->CapMemory(*cap);
  }
  if (!blueprint.options.ranks) SpillToDisk(blueprint, devices);
  return devices;
}

// It runs on the calling thread, as the first group does, and so can share that group's threads.
std::unique_ptr<ExpertDevice> Hardware::OpenDisk(const Blueprint& blueprint,
                                                 std::optional<int64_t> cache_bytes) {
  return cpu::MakeDiskDevice(blueprint.sources.experts, blueprint.options.weights,
                             cache_bytes.value_or(INT64_MAX), Crew(team_, 0, groups_[0].threads),
                             budget_);
}

// If the CPU's share of the experts would leave no room for a fair session, it goes to the disk
// whole. The memory does more good as cache, which follows the routing and gives way to sessions.
void Hardware::SpillToDisk(const Blueprint& blueprint, Devices& devices) {
  constexpr int64_t kFairSession = 2048;
  const ModelSizes& sizes = blueprint.sizes;
  const int64_t kv_bytes =
      sizes.kv_bytes_per_token * std::min(blueprint.spec.context_length, kFairSession);
  const int64_t room =
      budget_.Spare() - (gpus_ ? 0 : sizes.trunk_bytes + sizes.workspace_bytes + kv_bytes);
  std::vector<ExpertDevice*> uncapped;
  for (const auto& [request, device] : std::views::zip(requests_, devices)) {
    if (request.kind == kCpu && !request.memory_bytes) uncapped.push_back(device.get());
  }
  if (!uncapped.empty() && DefaultCpuShare(blueprint, devices) > std::max(room, sizes.disk_bytes)) {
    for (ExpertDevice* device : uncapped) {
      device->FillByMapOnly();
      device->CapMemory(std::max<int64_t>(0, room + (gpus_ ? 0 : kv_bytes) - sizes.disk_bytes) /
                        std::ssize(uncapped));
    }
    if (NumbersOf(kDisk, requests_).empty()) devices.push_back(OpenDisk(blueprint, std::nullopt));
  }
}

// Experts get what is left of a GPU's free memory.
void Hardware::LeaveRoom(ExpertDevice& gpu, const Blueprint& blueprint) {
  const ModelSizes& sizes = blueprint.sizes;
  const DeviceInfo& info = gpu.info();
  const int64_t needed = sizes.workspace_bytes + (info.has_trunk ? sizes.trunk_bytes : 0);
  if (needed > info.memory_bytes) {
    Fail(Code::kOutOfMemory, "{} has {} free, but needs {} before any expert", info.name,
         FormatBytes(info.memory_bytes), FormatBytes(needed));
  }
  const int64_t left = info.memory_bytes - needed;
  const int64_t for_scratch = left / 20;
  const int64_t for_kv =
      info.has_trunk ? std::min(sizes.kv_bytes_per_token * blueprint.spec.context_length, left / 8)
                     : 0;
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
