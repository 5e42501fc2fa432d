#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backends/expert_device.h"
#include "base/system.h"

namespace mx::cpu {

// The threads behind one `cpu:N` device: consecutive members of the model's team.
struct ThreadGroup {
  int number = 0;
  int first_thread = 0;
  int threads = 0;
  // Negative, with no CPUs listed, where the group is not pinned.
  int numa_node = -1;
  std::vector<int> cpus;
  int64_t memory_bytes = 0;

  DeviceInfo Describe() const;
};

// Shares `threads` evenly among the groups with the given numbers, at least one each. With
// several groups and several nodes, cpu:N is pinned to node N modulo their count.
std::vector<ThreadGroup> PlanThreadGroups(std::span<const int> numbers, int threads,
                                          std::span<const NumaNode> nodes, int64_t memory_bytes);

}  // namespace mx::cpu
