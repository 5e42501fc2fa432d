// Limits that all the containers share.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/error.h"

namespace mx {

// DeepSeek-V3 has 92,000 tensors in 163 files.
constexpr int64_t kMaxTensors = 1 << 20;
constexpr int64_t kMaxShards = 9999;
constexpr int64_t kMaxDimensions = 8;

inline void CheckLimit(uint64_t count, uint64_t limit, std::string_view source,
                       const char* things) {
  if (count > limit)
    Fail(Code::kBadFile, "{} has more {} than the limit of {}", source, things, limit);
}

}  // namespace mx
