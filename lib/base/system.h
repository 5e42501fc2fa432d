// What the machine, and any container around the process, lets it use.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/file.h"

namespace mx {

// `root` stands for "/", so that tests can describe other machines.

// One thread for each physical core in the affinity mask, within the container's CPU quota.
int DefaultThreadCount(const Path& root = "/");

int64_t AvailableMemory(const Path& root = "/");
int64_t TotalMemory(const Path& root = "/");

struct NumaNode {
  int id;
  std::vector<int> cpus;
  int64_t memory_bytes;
};

// The nodes that have a CPU in the affinity mask.
std::vector<NumaNode> NumaNodes(const Path& root = "/");

std::string HostName();

// Unset if the variable is missing or empty.
std::optional<std::string> Environment(const char* name);

}  // namespace mx
