#include "moe/layer_load.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <ranges>

namespace mx {

LayerDemand::LayerDemand(const Profile& profile, int64_t layer, bool with_pairs)
    : rows(profile.layer(layer).expert_tokens().begin(),
           profile.layer(layer).expert_tokens().end()),
      partners(rows.size()) {
  const int per_token = profile.message().experts_per_token();
  if (!with_pairs || per_token == 1) return;
  // k experts together make k (k - 1) / 2 pairs, and save k - 1 transfers.
  for (const proto::RoutingProfile::Pair& pair : profile.layer(layer).pairs()) {
    const double shared = static_cast<double>(pair.tokens()) * 2 / per_token;
    partners[pair.first()].push_back({pair.second(), shared});
    partners[pair.second()].push_back({pair.first(), shared});
  }
}

LayerLoad::LayerLoad(const LayerDemand& demand, std::span<const DevicePace> devices)
    : demand_(&demand),
      devices_(devices),
      holders_(demand.rows.size()),
      copies_(devices.size()),
      times_(devices.size()) {}

double LayerLoad::RowTime(int64_t device) const {
  return (1 + devices_[device].transfer_cost) / devices_[device].speed;
}

void LayerLoad::Place(int64_t expert, DeviceSet holders) {
  Count(expert, -1);
  holders_[expert] = holders;
  Count(expert, +1);
}

void LayerLoad::Count(int64_t expert, int sign) {
  const DeviceSet holders = holders_[expert];
  for (DeviceSet rest = holders; rest != 0; rest &= rest - 1) {
    copies_[std::countr_zero(rest)] += sign;
    all_copies_ += sign;
  }
  if (holders == 0) return;
  if (!std::has_single_bit(holders)) {
    const auto place = std::ranges::lower_bound(replicated_, expert);
    if (sign > 0) replicated_.insert(place, expert);
    if (sign < 0) replicated_.erase(place);
    return;
  }

  const int device = std::countr_zero(holders);
  double saved = 0;
  for (const auto& [other, shared] : demand_->partners[expert]) {
    if (holders_[other] == holders) saved += shared;
  }
  const DevicePace& pace = devices_[device];
  times_[device] +=
      sign * (demand_->rows[expert] * RowTime(device) - saved * pace.transfer_cost / pace.speed);
}

// Raises the expert's least busy holders to a common level.
void LayerLoad::Pour(int64_t expert, std::span<double> times) const {
  DeviceSet taking = holders_[expert];
  double level = 0;
  for (DeviceSet before = 0; taking != before;) {
    before = taking;
    double rows = demand_->rows[expert];
    double rate = 0;
    for (DeviceSet rest = taking; rest != 0; rest &= rest - 1) {
      rows += times[std::countr_zero(rest)] / RowTime(std::countr_zero(rest));
      rate += 1 / RowTime(std::countr_zero(rest));
    }
    if (taking != 0) level = rows / rate;
    for (DeviceSet rest = taking; rest != 0; rest &= rest - 1) {
      if (times[std::countr_zero(rest)] > level) taking &= ~Only(std::countr_zero(rest));
    }
  }
  for (; taking != 0; taking &= taking - 1) times[std::countr_zero(taking)] = level;
}

LayerLoad::Times LayerLoad::Measure() const {
  std::array<double, kMaxDevices> storage;
  const std::span times(storage.begin(), std::ranges::copy(times_, storage.begin()).out);
  for (const int64_t expert : replicated_) Pour(expert, times);

  double squares = 0;
  double speeds = 0;
  for (const auto& [device, time] : std::views::zip(devices_, times)) {
    squares += device.speed * time * time;
    speeds += device.speed;
  }

  return {std::ranges::max(times), std::sqrt(squares / speeds)};
}

}  // namespace mx
