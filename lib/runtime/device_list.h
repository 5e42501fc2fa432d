#pragma once

#include <cstdint>
#include <format>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "backends/expert_device.h"

namespace mx {

constexpr std::string_view kCuda = "cuda";
// A whole list by itself.
constexpr std::string_view kAuto = "auto";

// One item of a list such as "cpu:0,cpu:1=2G".
struct DeviceRequest {
  // For the planner, it may start with a rank: "rank:1/cpu".
  std::string kind;
  int number = 0;
  // A cap on the memory that its experts take.
  std::optional<int64_t> memory_bytes;
  bool numbered = true;

  bool is_disk() const { return std::string_view(kind).substr(kind.find('/') + 1) == kDisk; }
  std::string name() const { return is_disk() ? kind : std::format("{}:{}", kind, number); }
};

// Its messages start with "devices: ", by which the command tells wrong usage from a failure.
std::vector<DeviceRequest> ParseDeviceList(std::string_view list);
void CheckDistinct(const std::vector<DeviceRequest>& requests);

// The items of a comma-separated list of devices, without the spaces around them.
std::vector<std::string> SplitList(std::string_view list);

// "512M", "1.5G", "8GiB" or a plain count. Units are powers of 1024.
int64_t ParseByteCount(std::string_view text);

}  // namespace mx
