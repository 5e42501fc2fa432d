#include "api/edge.h"
#include "api/handles.h"
#include "backends/conformance.h"
#include "backends/plugin_registry.h"
#include "base/system.h"

using namespace mx;
using namespace mx::api;

namespace {

std::vector<DeviceInfo> Devices(const mx_model* model) {
  if (model == nullptr) return AvailableDevices();
  std::vector<DeviceInfo> devices;
  for (const auto& device : Require(model, "model").model->experts().devices()) {
    devices.push_back(device->info());
  }
  return devices;
}

void CountHeldExperts(const ExpertDirectory& directory, int64_t device, mx_device_info& info) {
  const Placement placement = directory.Current()->placement;
  for (int64_t layer = 0; layer < placement.layers(); ++layer) {
    for (int64_t expert = 0; expert < placement.experts(); ++expert) {
      if ((placement.at(layer, expert) & Only(device)) == 0) continue;
      ++info.experts;
      info.used_bytes += directory.Footprint(layer, expert, device);
    }
  }
}

}  // namespace

mx_error* mx_device_count(const mx_model* model, int64_t* count) {
  return Guard([&] { Require(count, "count") = std::ssize(Devices(model)); });
}

mx_error* mx_device_get_info(const mx_model* model, int64_t index, mx_device_info* info) {
  return Guard([&] {
    const std::vector<DeviceInfo> devices = Devices(model);
    CheckIndex(index, std::ssize(devices), "device");
    mx_device_info result{};
    devices[index].name.copy(result.name, sizeof result.name - 1);
    devices[index].kind.copy(result.kind, sizeof result.kind - 1);
    result.memory_bytes = devices[index].memory_bytes;
    result.speed = devices[index].speed;
    if (model != nullptr) CountHeldExperts(model->model->experts(), index, result);
    Output(info, "info").Write(result);
  });
}

mx_error* mx_backend_register(const mx_backend* backend) {
  return Guard([&] { RegisterPlugin(Require(backend, "backend"), "the backend table"); });
}

mx_error* mx_backend_load(const char* path, const char** kind) {
  return Guard([&] {
    const Path file = Name(path, "path");
    const mx_backend& plugin = LoadPlugin(file);
    if (kind != nullptr) *kind = plugin.kind;
  });
}

mx_error* mx_backend_check(const char* device, int32_t weights, mx_buffer** report,
                           int64_t* failures) {
  return Guard([&] {
    mx_buffer*& out_report = Require(report, "report");
    int64_t& out_failures = Require(failures, "failures");
    ModelOptions options;
    options.weights = CheckedEnum(weights, WeightFormat::kQ4, "weights");
    options.threads = DefaultThreadCount();
    options.devices = Name(device, "device");
    if (ParseDeviceList(options.devices).size() != 1) {
      Fail(Code::kInvalidArgument, "'{}' is not the name of one device", device);
    }
    Hardware hardware(options, std::array{LayoutFor(DType::kF32, options.weights)});
    const ConformanceReport result = CheckConformance(*hardware.OpenFirstDevice(options.weights),
                                                      hardware.backend(), options.weights);
    out_report = NewBuffer(result.text);
    out_failures = result.failures;
  });
}
