// The vendor plugins known to the process. Safe to use from any thread.
#pragma once

#include <string_view>
#include <vector>

#include <mx/backend.h>

#include "backends/expert_device.h"
#include "base/file.h"

namespace mx {

// `origin` is named if the table is refused.
void RegisterPlugin(const mx_backend& plugin, std::string_view origin);
const mx_backend& LoadPlugin(const Path& library);

// Fails, naming the known kinds, if no plugin has this one.
const mx_backend& FindPlugin(std::string_view kind);

DeviceInfo DescribePluginDevice(const mx_backend& plugin, int number);
std::vector<DeviceInfo> ListPluginDevices();

// Fails with the plugin's own words unless `status` is 0.
void CheckPluginCall(int32_t status, const mx_backend_error& error, std::string_view device,
                     std::string_view action);

}  // namespace mx
