#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "moe/profile.h"

namespace mx {

// A device to plan for. What is unset comes from the profile: from the device of this name, or
// else from one of this kind.
struct PlanTarget {
  std::string name;
  std::string kind;
  std::optional<int64_t> memory_bytes = std::nullopt;
  std::optional<double> speed = std::nullopt;
  double transfer_cost = 0;
};

// See mx_plan_report.
struct Plan {
  proto::ExpertMap map;
  double time_before = 0;
  double time_after = 0;
  int64_t new_copies = 0;
  int64_t new_bytes = 0;
  int64_t replicas = 0;
};

std::vector<PlanTarget> ProfiledTargets(const Profile& profile);

Plan PlanExpertMap(const Profile& profile, std::span<const PlanTarget> targets);

}  // namespace mx
