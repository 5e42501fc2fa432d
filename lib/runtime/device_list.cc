#include "runtime/device_list.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "moe/placement.h"

namespace mx {
namespace {

std::string_view Trim(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(kBlanks)));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

DeviceRequest ParseDevice(std::string_view item) {
  const size_t equals = item.find('=');
  const std::string_view name = Trim(item.substr(0, equals));
  const size_t colon = name.find(':', name.find('/') + 1);
  const std::string_view digits = colon == std::string_view::npos ? "0" : name.substr(colon + 1);

  DeviceRequest request = {std::string(name.substr(0, colon)), 0, std::nullopt,
                           colon != std::string_view::npos};
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), request.number);
  if (request.kind.empty() || error != std::errc() || end != digits.end() || request.number < 0) {
    Fail(Code::kInvalidArgument, "'{}' is not a device name such as cpu:0", item);
  }
  if (request.is_disk() && request.numbered)
    Fail(Code::kInvalidArgument, "'{}' is not a device; disk has no number", item);
  if (equals != std::string_view::npos) {
    request.memory_bytes = ParseByteCount(item.substr(equals + 1));
  }
  return request;
}

}  // namespace

std::vector<std::string> SplitList(std::string_view list) {
  std::vector<std::string> items;
  list = Trim(list);
  for (size_t start = 0; !list.empty() && start <= list.size();) {
    if (items.size() == kMaxDevices) {
      Fail(Code::kInvalidArgument, "more devices are named than the limit of {}", kMaxDevices);
    }
    const size_t comma = std::min(list.find(',', start), list.size());
    items.emplace_back(Trim(list.substr(start, comma - start)));
    start = comma + 1;
  }
  return items;
}

std::vector<DeviceRequest> ParseDeviceList(std::string_view list) {
  std::vector<DeviceRequest> requests;
  try {
    for (const std::string& item : SplitList(list)) requests.push_back(ParseDevice(item));
    CheckDistinct(requests);
  } catch (const Error& error) {
    Fail(error.code(), "devices: {}", error.what());
  }
  return requests;
}

void CheckDistinct(const std::vector<DeviceRequest>& requests) {
  for (const DeviceRequest& request : requests) {
    if (std::ranges::count(requests, request.name(), &DeviceRequest::name) > 1) {
      Fail(Code::kInvalidArgument, "the device {} is named twice", request.name());
    }
    if (request.kind == kAuto &&
        (requests.size() > 1 || request.numbered || request.memory_bytes)) {
      Fail(Code::kInvalidArgument, "'auto' must be the whole list of devices");
    }
  }
}

int64_t ParseByteCount(std::string_view text) {
  constexpr std::string_view kUnits = "KkMmGgTt";
  text = Trim(text);
  double amount = -1;
  std::string_view unit = Trim({std::from_chars(text.begin(), text.end(), amount).ptr, text.end()});
  if (const size_t at = unit.empty() ? std::string_view::npos : kUnits.find(unit[0]);
      at != std::string_view::npos) {
    amount = std::ldexp(amount, 10 * static_cast<int>(at / 2 + 1));
    unit.remove_prefix(unit.substr(1) == "iB" ? 2 : 1);
  }
  if ((unit.empty() || unit == "B" || unit == "b") && amount >= 0 && amount < 0x1p62) {
    return static_cast<int64_t>(amount);
  }
  Fail(Code::kInvalidArgument, "'{}' is not a size such as 512M or 8G", text);
}

}  // namespace mx
