#pragma once

#include <cstdint>
#include <string>

#include "backends/backend.h"
#include "backends/expert_device.h"

namespace mx {

struct ConformanceReport {
  // A line for each check, starting with "ok", "skipped" or "FAILED".
  std::string text;
  int64_t failures = 0;
};

// Compares a device, opened for `format`, with plain scalar arithmetic on random experts.
ConformanceReport CheckConformance(ExpertDevice& device, Backend& backend, WeightFormat format);

}  // namespace mx
