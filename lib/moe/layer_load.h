#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "moe/placement.h"
#include "moe/profile.h"

namespace mx {

struct DevicePace {
  double speed = 1;
  // The time to send a token there and back, in rows.
  double transfer_cost = 0;
};

// What one layer of a profile asks of the devices.
struct LayerDemand {
  // Pairs matter only where transfers cost something.
  LayerDemand(const Profile& profile, int64_t layer, bool with_pairs);

  std::vector<double> rows;  // [expert]
  // The transfers saved when two experts are on one device. Exact for two experts per token; for
  // more, exact when all of a token's experts are together, and too hopeful otherwise.
  struct Partner {
    int64_t expert;
    double shared_transfers;
  };
  std::vector<std::vector<Partner>> partners;  // [expert]
};

// The planner's model of how long each device works on one layer under a placement. It shares a
// replicated expert's rows as the dispatcher does.
class LayerLoad {
 public:
  struct Times {
    double busiest = 0;
    // Falls when any two devices are evened out, even if a third stays the busiest.
    double root_mean_square = 0;
  };

  // Experts start with no holder.
  LayerLoad(const LayerDemand& demand, std::span<const DevicePace> devices);

  const std::vector<DeviceSet>& holders() const { return holders_; }
  int64_t copies(int64_t device) const { return copies_[device]; }
  int64_t copies() const { return all_copies_; }

  void Place(int64_t expert, DeviceSet holders);
  Times Measure() const;

 private:
  void Count(int64_t expert, int sign);
  double RowTime(int64_t device) const;
  void Pour(int64_t expert, std::span<double> times) const;

  const LayerDemand* demand_;
  std::span<const DevicePace> devices_;
  std::vector<DeviceSet> holders_;
  std::vector<int64_t> replicated_;  // in order
  std::vector<int64_t> copies_;
  int64_t all_copies_ = 0;
  // For the experts that have one holder.
  std::vector<double> times_;
};

}  // namespace mx
