#include "backends/plugin_registry.h"

#include <cmath>
#include <cstring>
#include <format>
#include <map>
#include <mutex>
#include <string>

#include "base/error.h"
#include "base/library.h"

namespace mx {
namespace {

constexpr size_t kMaxKindLength = 31;

struct Registry {
  std::mutex mutex;
  std::map<std::string, const mx_backend*, std::less<>> plugins;
};

Registry& TheRegistry() {
  static Registry& registry = *new Registry;
  return registry;
}

void CheckTable(const mx_backend& plugin, std::string_view origin) {
  if (plugin.version < 1 || plugin.version > MX_BACKEND_VERSION) {
    Fail(Code::kUnsupported, "{} has plugin interface version {}; this mx takes up to version {}",
         origin, plugin.version, MX_BACKEND_VERSION);
  }
  if (plugin.struct_size < int64_t{sizeof(mx_backend)}) {
    Fail(Code::kInvalidArgument, "{} has a struct_size of {}, too small for its version", origin,
         plugin.struct_size);
  }
  const std::string_view kind = plugin.kind != nullptr ? plugin.kind : "";
  if (kind.empty() || kind.size() > kMaxKindLength || kind == "cpu" || kind == "cuda" ||
      kind == "auto" ||
      kind.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != std::string_view::npos) {
    Fail(Code::kInvalidArgument,
         "{} has the kind '{}'; it must be up to {} lower-case letters, digits and underscores, "
         "and not cpu, cuda or auto",
         origin, kind, kMaxKindLength);
  }
  const auto require = [&](auto* function, std::string_view name) {
    if (function == nullptr) Fail(Code::kInvalidArgument, "{} lacks the function {}", origin, name);
  };
  require(plugin.device_count, "device_count");
  require(plugin.describe, "describe");
  require(plugin.open, "open");
  require(plugin.close, "close");
  require(plugin.supports, "supports");
  require(plugin.load, "load");
  require(plugin.evict, "evict");
  require(plugin.submit, "submit");
  require(plugin.wait, "wait");
}

}  // namespace

void RegisterPlugin(const mx_backend& plugin, std::string_view origin) {
  CheckTable(plugin, origin);
  Registry& registry = TheRegistry();
  const std::lock_guard lock(registry.mutex);
  if (registry.plugins.try_emplace(plugin.kind, &plugin).first->second != &plugin) {
    Fail(Code::kInvalidArgument, "{} has the kind '{}', which another plugin has taken", origin,
         plugin.kind);
  }
}

const mx_backend& LoadPlugin(const Path& library) {
  const auto entry =
      reinterpret_cast<decltype(&mx_backend_entry)>(LoadFunction(library, "mx_backend_entry"));
  const mx_backend* plugin = entry(MX_BACKEND_VERSION);
  if (plugin == nullptr) {
    Fail(Code::kUnsupported, "{} does not work with plugin interface version {}", library.string(),
         MX_BACKEND_VERSION);
  }
  RegisterPlugin(*plugin, library.string());
  return *plugin;
}

const mx_backend& FindPlugin(std::string_view kind) {
  Registry& registry = TheRegistry();
  const std::lock_guard lock(registry.mutex);
  if (const auto found = registry.plugins.find(kind); found != registry.plugins.end()) {
    return *found->second;
  }
  Fail(Code::kNotFound,
       "no plugin has been registered for '{}' devices; the kinds are: cpu, cuda{}{}", kind,
       registry.plugins.empty() ? "" : ", ",
       JoinNames(registry.plugins, [](const auto& entry) { return entry.first; }));
}

DeviceInfo DescribePluginDevice(const mx_backend& plugin, int number) {
  const std::string name = std::format("{}:{}", plugin.kind, number);
  if (const int32_t count = plugin.device_count(); number >= count) {
    Fail(Code::kNotFound, "there is no device {}: its plugin finds {}", name, count);
  }
  mx_backend_device_info info = {sizeof info, 0, 0};
  mx_backend_error error = {};
  CheckPluginCall(plugin.describe(number, &info, &error), error, name, "describe itself");
  if (info.memory_bytes < 0 || !std::isfinite(info.speed) || info.speed < 0) {
    Fail(Code::kDevice, "{} states a memory size or a speed that cannot be right", name);
  }
  return {name, plugin.kind, info.memory_bytes, info.speed > 0 ? info.speed : 1};
}

std::vector<DeviceInfo> ListPluginDevices() {
  Registry& registry = TheRegistry();
  std::unique_lock lock(registry.mutex);
  const auto plugins = registry.plugins;
  lock.unlock();
  std::vector<DeviceInfo> devices;
  for (const auto& [kind, plugin] : plugins) {
    for (int number = 0; number < plugin->device_count(); ++number) {
      devices.push_back(DescribePluginDevice(*plugin, number));
    }
  }
  return devices;
}

void CheckPluginCall(int32_t status, const mx_backend_error& error, std::string_view device,
                     std::string_view action) {
  if (status == 0) return;
  const std::string_view reason(error.message, strnlen(error.message, sizeof error.message));
  Fail(Code::kDevice, "{} failed to {}: {}", device, action,
       reason.empty() ? std::format("status {}", status) : reason);
}

}  // namespace mx
