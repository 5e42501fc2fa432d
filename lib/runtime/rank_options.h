#pragma once

#include <optional>
#include <string>

#include "backends/collective.h"
#include "base/file.h"

namespace mx {

// How long to wait for a GPU, or by default for a rank.
constexpr Clock::duration kDefaultTimeout = std::chrono::seconds(60);
constexpr const char* kLoopback = "lo";

// Zero and empty mean the default.
struct RankOptions : MeshOptions {
  Path rendezvous;
  // Whether mx chose that folder, and so removes it.
  bool owns_rendezvous = false;
  // Among the ranks on this host.
  int local_rank = 0;
};

// Fills in the defaults, from the variables of whatever launched the process. Unset for a rank
// that turns out to be alone.
std::optional<RankOptions> ResolveRankOptions(RankOptions options);

}  // namespace mx
