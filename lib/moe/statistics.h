#pragma once

#include <cstdint>
#include <mutex>
#include <vector>

#include "moe/expert_directory.h"
#include "moe/routing_record.h"
#include "proto/stored.h"

namespace mx {

// Running totals of how tokens were routed. Safe to use from any thread.
class RoutingStatistics {
 public:
  RoutingStatistics(const MoeShape& shape, int64_t devices)
      : shape_(shape), devices_(devices), totals_(Zero()) {}

  // Takes finished passes only, so that one which is run again does not count twice.
  void Add(const RoutingRecord& record);

  // With `reset`, counting starts again at the same instant, and no token is lost in between.
  // Nor is one if this fails, or `take` does.
  void Snapshot(const ExpertDirectory& directory, bool reset,
                FunctionRef<void(proto::RoutingProfile)> take);
  void Reset() { TakeTotals(/*reset=*/true); }

 private:
  struct Totals {
    std::vector<int64_t> tokens;           // [layer]
    std::vector<int64_t> dropped;          // [layer]
    std::vector<int64_t> expert_tokens;    // [layer][expert]
    std::vector<double> probability_sums;  // [layer][expert]
    std::vector<int64_t> pair_tokens;      // [layer][higher expert][lower expert], a triangle
    std::vector<DeviceWork> work;
  };

  Totals Zero() const;
  Totals TakeTotals(bool reset);
  void PutBack(const Totals& totals);
  int64_t PairsPerLayer() const;
  proto::RoutingProfile Describe(const Totals& totals, const ExpertDirectory& directory) const;
  void DescribeLayer(const Totals& totals, int32_t layer, proto::RoutingProfile::Layer& out) const;

  const MoeShape& shape_;
  int64_t devices_;
  std::mutex mutex_;
  Totals totals_;
};

}  // namespace mx
