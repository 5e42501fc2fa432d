#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace mx {

// One item of a list such as "cpu:0,cpu:1=2G".
struct DeviceRequest {
  std::string kind;
  int number = 0;
  // A cap on the memory that its experts take.
  std::optional<int64_t> memory_bytes;

  std::string name() const { return kind + ":" + std::to_string(number); }
};

std::vector<DeviceRequest> ParseDeviceList(std::string_view list);

// The items of a comma-separated list, without the spaces around them.
std::vector<std::string> SplitList(std::string_view list);

// "512M", "1.5G", "8GiB" or a plain count. Units are powers of 1024.
int64_t ParseByteCount(std::string_view text);

}  // namespace mx
