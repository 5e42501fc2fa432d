// Reads and writes the messages of experts.proto, as binary or JSON.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <experts.pb.h>

namespace mx {

// The values are those of mx_format.
enum class Encoding : int32_t { kBinary = 0, kJson = 1 };

constexpr int64_t kMaxStoredBytes = 128 << 20;

// These take either encoding. `source` is named in errors.
proto::ExpertMap ParseExpertMap(std::string_view bytes, const std::string& source);
proto::RoutingProfile ParseProfile(std::string_view bytes, const std::string& source);

// Unlike the copy constructor, this survives a failed allocation.
proto::ExpertMap CopyOf(const proto::ExpertMap& map);

std::string Serialize(const proto::ExpertMap& map, Encoding encoding);
std::string Serialize(const proto::RoutingProfile& profile, Encoding encoding);

}  // namespace mx
