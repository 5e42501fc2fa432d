#include "backends/cpu/thread_groups.h"

#include <algorithm>
#include <format>

namespace mx::cpu {

DeviceInfo ThreadGroup::Describe() const {
  return {.name = std::format("cpu:{}", number),
          .kind = "cpu",
          .memory_bytes = memory_bytes,
          .speed = static_cast<double>(threads),
          .works_in_wait = first_thread == 0};
}

std::vector<ThreadGroup> PlanThreadGroups(std::span<const int> numbers, int threads,
                                          std::span<const NumaNode> nodes, int64_t memory_bytes) {
  const int count = static_cast<int>(numbers.size());
  threads = std::max(threads, count);
  std::vector<ThreadGroup> groups;
  for (int i = 0, first = 0; i < count; first += groups[i++].threads) {
    ThreadGroup& group = groups.emplace_back();
    group.number = numbers[i];
    group.first_thread = first;
    group.threads = threads / count + (i < threads % count ? 1 : 0);
    group.memory_bytes = memory_bytes;
    if (count == 1 || nodes.size() <= 1) continue;
    const NumaNode& node = nodes[numbers[i] % nodes.size()];
    group.numa_node = node.id;
    group.cpus = node.cpus;
    group.memory_bytes = std::min(memory_bytes, node.memory_bytes);
  }
  return groups;
}

}  // namespace mx::cpu
