#include "moe/planner.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/arithmetic.h"
#include "base/error.h"
#include "moe/layer_search.h"

namespace mx {
namespace {

using ProfiledDevice = proto::RoutingProfile::Device;

// Devices side by side in the forms that the planner's parts take.
struct Fleet {
  std::vector<Site> sites;
  std::vector<DevicePace> paces;
  std::vector<int64_t> expert_bytes;

  int64_t size() const { return std::ssize(sites); }
  int64_t Slots(int64_t device, int64_t at_most) const {
    const int64_t bytes = expert_bytes[device];
    return bytes > 0 ? std::min(sites[device].memory_bytes / bytes, at_most) : 0;
  }
};

// Rows per second for each unit of stated speed. Devices of a kind are pooled, because their own
// timings differ with the batch sizes that they happened to get.
double MeasuredRate(const Profile& profile, std::string_view kind) {
  double rows = 0;
  double effort = 0;
  for (const ProfiledDevice& device : profile.message().devices()) {
    if (device.kind() != kind) continue;
    rows += static_cast<double>(device.rows());
    effort += device.seconds() * device.speed();
  }
  return effort > 0 ? rows / effort : 0;
}

double CorrectedSpeed(const Profile& profile, const ProfiledDevice& device) {
  const double own = MeasuredRate(profile, device.kind());
  const double cpu = MeasuredRate(profile, "cpu");
  return own > 0 && cpu > 0 ? device.speed() * own / cpu : device.speed();
}

void AddTarget(const Profile& profile, const PlanTarget& target, Fleet& fleet) {
  const auto& devices = profile.message().devices();
  auto like = std::ranges::find(devices, target.name, &ProfiledDevice::name);
  if (like == devices.end()) like = std::ranges::find(devices, target.kind, &ProfiledDevice::kind);
  if (like == devices.end()) {
    if (!target.memory_bytes || !target.speed) {
      Fail(Code::kInvalidArgument, "the profile has no device like ", target.name,
           ", so its memory (", target.name, "=SIZE) and its speed must be given");
    }
    like = std::ranges::max_element(devices, {}, &ProfiledDevice::expert_bytes);
  }
  const double speed = target.speed.value_or(CorrectedSpeed(profile, *like));
  if (!(speed >= 1e-9 && speed <= 1e9 && target.transfer_cost >= 0 &&
        target.transfer_cost <= 1e9)) {
    Fail(Code::kInvalidArgument, target.name, " has a speed of ", speed, " and a transfer cost of ",
         target.transfer_cost, "; the first must be positive, and the second not negative");
  }
  fleet.sites.push_back({target.name, target.memory_bytes.value_or(like->memory_bytes()), speed});
  fleet.paces.push_back({speed, target.transfer_cost});
  fleet.expert_bytes.push_back(like->expert_bytes());
}

// The profile's devices, as the targets describe them where they do.
Fleet ProfiledFleet(const Profile& profile, std::span<const PlanTarget> targets) {
  Fleet fleet;
  for (const PlanTarget& own : ProfiledTargets(profile)) {
    const auto given = std::ranges::find(targets, own.name, &PlanTarget::name);
    AddTarget(profile, given == targets.end() ? own : *given, fleet);
  }
  return fleet;
}

Placement ProfiledPlacement(const Profile& profile, const Fleet& fleet) {
  Placement placement = Placement::Default(profile.layers(), profile.experts(), fleet.sites,
                                           [](int64_t, int64_t, int64_t) { return int64_t{0}; });
  placement.Apply(profile.message().map(), fleet.sites);
  return placement;
}

// The same placement in another fleet's numbering, less the copies on devices that it lacks.
Placement Renumbered(const Placement& placement, const Fleet& from, const Fleet& to) {
  Placement result(placement.layers(), placement.experts());
  for (int64_t device = 0; device < from.size(); ++device) {
    const auto site = std::ranges::find(to.sites, from.sites[device].name, &Site::name);
    for (int64_t layer = 0; site != to.sites.end() && layer < placement.layers(); ++layer) {
      for (int64_t expert = 0; expert < placement.experts(); ++expert) {
        if ((placement.at(layer, expert) & Only(device)) == 0) continue;
        result.at(layer, expert) |= Only(site - to.sites.begin());
      }
    }
  }
  return result;
}

double BusiestTime(const LayerDemand& demand, const Fleet& fleet,
                   std::span<const DeviceSet> holders) {
  LayerLoad load(demand, fleet.paces);
  for (int64_t expert = 0; expert < std::ssize(holders); ++expert) {
    load.Place(expert, holders[expert]);
  }
  return load.Measure().busiest;
}

void CheckPlannable(const Profile& profile, std::span<const int64_t> slots) {
  if (std::ranges::none_of(profile.message().layers(),
                           [](const auto& layer) { return layer.tokens() > 0; })) {
    Fail(Code::kInvalidArgument, "the profile holds no routed tokens to plan from");
  }
  const int64_t room = std::accumulate(slots.begin(), slots.end(), int64_t{0});
  if (const int64_t needed = profile.layers() * profile.experts(); room < needed) {
    Fail(Code::kOutOfMemory, "the devices have room for ", room, " experts, but the model has ",
         needed);
  }
}

// Layers run one after another, so each is evened out by itself, within an equal share of the
// slots that are left.
LayerPlan PlanLayer(const LayerDemand& demand, const Fleet& fleet,
                    std::span<const DeviceSet> current, int64_t layers_left,
                    std::span<const int64_t> free_slots) {
  std::vector<int64_t> share;
  for (const int64_t slots : free_slots) share.push_back(CeilDiv(slots, layers_left));
  const int64_t spare = std::accumulate(free_slots.begin(), free_slots.end(), int64_t{0}) -
                        std::ssize(current) * (layers_left - 1);
  return SearchLayer({demand, fleet.paces, share, spare, current});
}

}  // namespace

std::vector<PlanTarget> ProfiledTargets(const Profile& profile) {
  std::vector<PlanTarget> targets;
  for (const ProfiledDevice& device : profile.message().devices()) {
    targets.push_back({.name = device.name(), .kind = device.kind()});
  }
  return targets;
}

Plan PlanExpertMap(const Profile& profile, std::span<const PlanTarget> targets) {
  Fleet fleet;
  std::vector<int64_t> free_slots;
  for (const PlanTarget& target : targets) {
    AddTarget(profile, target, fleet);
    free_slots.push_back(fleet.Slots(fleet.size() - 1, profile.layers() * profile.experts()));
  }
  CheckPlannable(profile, free_slots);
  const Fleet old_fleet = ProfiledFleet(profile, targets);
  const Placement old_placement = ProfiledPlacement(profile, old_fleet);
  const Placement current = Renumbered(old_placement, old_fleet, fleet);
  const bool transfers_cost =
      std::ranges::any_of(targets, [](const PlanTarget& t) { return t.transfer_cost > 0; });

  Plan plan;
  Placement placement(profile.layers(), profile.experts());
  double even_time = 0;
  for (int64_t layer = 0; layer < profile.layers(); ++layer) {
    const LayerDemand demand(profile, layer, transfers_cost);
    const LayerPlan found =
        PlanLayer(demand, fleet, current.layer(layer), profile.layers() - layer, free_slots);
    even_time += EvenTime(demand, fleet.paces);
    plan.time_before += BusiestTime(demand, old_fleet, old_placement.layer(layer));
    plan.time_after += found.busiest_time;
    for (int64_t expert = 0; expert < profile.experts(); ++expert) {
      placement.at(layer, expert) = found.holders[expert];
      plan.replicas += std::popcount(found.holders[expert]) - 1;
      for (DeviceSet rest = found.holders[expert]; rest != 0; rest &= rest - 1) {
        const int device = std::countr_zero(rest);
        --free_slots[device];
        if ((current.at(layer, expert) & Only(device)) != 0) continue;
        ++plan.new_copies;
        plan.new_bytes += fleet.expert_bytes[device];
      }
    }
  }
  plan.time_before /= even_time;
  plan.time_after /= even_time;
  plan.map = placement.ToMap(fleet.sites);
  return plan;
}

}  // namespace mx
