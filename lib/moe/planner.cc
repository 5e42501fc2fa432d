#include "moe/planner.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <ranges>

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
  bool TransfersCost() const {
    return std::ranges::any_of(paces,
                               [](const DevicePace& pace) { return pace.transfer_cost > 0; });
  }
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
      Fail(Code::kInvalidArgument,
           "the profile has no device like {}, so its memory ({}=SIZE) and its speed must be given",
           target.name, target.name);
    }
    like = std::ranges::max_element(devices, {}, &ProfiledDevice::expert_bytes);
  }
  const double speed = target.speed.value_or(CorrectedSpeed(profile, *like));
  if (!(speed >= 1e-9 && speed <= 1e9 && target.transfer_cost >= 0 &&
        target.transfer_cost <= 1e9)) {
    Fail(Code::kInvalidArgument,
         "{} has a speed of {:g} and a transfer cost of {:g}; the first must be positive, and the "
         "second not negative",
         target.name, speed, target.transfer_cost);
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
  return Placement::FromMap(profile.message().map(), profile.sparse_layers(), profile.experts(),
                            fleet.sites, [](int64_t, int64_t, int64_t) { return int64_t{0}; });
}

// The same placement in another fleet's numbering, less the copies on devices that it lacks.
Placement Renumbered(const Placement& placement, const Fleet& from, const Fleet& to) {
  Placement result = placement.Blank();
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
  for (const auto [expert, devices] : std::views::enumerate(holders)) {
    load.Place(expert, devices);
  }
  return load.Measure().busiest;
}

void CheckPlannable(const Profile& profile, std::span<const int64_t> slots) {
  const auto has_rows = [](const auto& layer) {
    return std::ranges::max(layer.expert_tokens()) > 0;
  };
  if (std::ranges::none_of(profile.message().layers(), has_rows)) {
    Fail(Code::kInvalidArgument, "the profile holds no routed tokens to plan from");
  }
  const int64_t room = std::accumulate(slots.begin(), slots.end(), int64_t{0});
  if (const int64_t needed = profile.layers() * profile.experts(); room < needed) {
    Fail(Code::kOutOfMemory, "the devices have room for {} experts, but the model has {}", room,
         needed);
  }
}

std::vector<int64_t> CopiesOnEach(std::span<const DeviceSet> holders, int64_t devices) {
  std::vector<int64_t> copies(devices);
  for (const DeviceSet set : holders) {
    for (DeviceSet rest = set; rest != 0; rest &= rest - 1) ++copies[std::countr_zero(rest)];
  }
  return copies;
}

// What each device would have left over; unset if the placement does not work on them.
std::optional<std::vector<int64_t>> SpareSlots(const Placement& placement,
                                               std::vector<int64_t> slots) {
  if (std::ranges::count(placement.all(), DeviceSet{0}) > 0) return std::nullopt;
  std::ranges::transform(slots, CopiesOnEach(placement.all(), std::ssize(slots)), slots.begin(),
                         std::minus());
  return std::ranges::min(slots) >= 0 ? std::optional(slots) : std::nullopt;
}

struct Candidate {
  Placement placement;
  double time = 0;
  double cost = 0;
};

// Layers run one after another, so each is evened out by itself. It gets an equal share of the
// slots that are still free and, with `keep_slots`, also those that it holds now.
Candidate PlanLayers(const Profile& profile, const Fleet& fleet, const Placement& current,
                     std::vector<int64_t> free_slots, bool keep_slots) {
  Candidate result = {current.Blank()};
  for (int64_t layer = 0; layer < profile.layers(); ++layer) {
    const int64_t layers_left = profile.layers() - layer;
    std::vector<int64_t> slots = CopiesOnEach(
        keep_slots ? current.layer(layer) : std::span<const DeviceSet>(), fleet.size());
    int64_t all_slots = keep_slots ? 0 : -profile.experts() * (layers_left - 1);
    for (int64_t device = 0; device < fleet.size(); ++device) {
      const int64_t held = slots[device];
      slots[device] += CeilDiv(free_slots[device], layers_left);
      free_slots[device] += held;
      all_slots += free_slots[device];
    }

    const LayerDemand demand(profile, layer, fleet.TransfersCost());
    const LayerPlan found =
        SearchLayer({demand, fleet.paces, slots, all_slots, current.layer(layer)});
    std::ranges::copy(found.holders, &result.placement.at(layer, 0));
    std::ranges::transform(free_slots, CopiesOnEach(found.holders, fleet.size()),
                           free_slots.begin(), std::minus());
    result.time += found.busiest_time;
    result.cost += found.cost;
  }
  return result;
}

// Sharing all slots anew can mend a map that starves some layers, and keeping them is never worse
// than the map as it is.
Candidate BestPlan(const Profile& profile, const Fleet& fleet, const Placement& current,
                   const std::vector<int64_t>& slots) {
  Candidate anew = PlanLayers(profile, fleet, current, slots, /*keep_slots=*/false);
  const auto spare = SpareSlots(current, slots);
  if (!spare || std::ranges::min(slots) == std::ssize(current.all())) return anew;
  Candidate kept = PlanLayers(profile, fleet, current, *spare, /*keep_slots=*/true);
  return kept.cost <= anew.cost ? kept : anew;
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
  std::vector<int64_t> slots;
  for (const PlanTarget& target : targets) {
    AddTarget(profile, target, fleet);
    slots.push_back(fleet.Slots(fleet.size() - 1, profile.layers() * profile.experts()));
  }
  CheckPlannable(profile, slots);
  const Fleet old_fleet = ProfiledFleet(profile, targets);
  const Placement old_placement = ProfiledPlacement(profile, old_fleet);
  const Placement current = Renumbered(old_placement, old_fleet, fleet);
  const Candidate best = BestPlan(profile, fleet, current, slots);

  Plan plan;
  plan.time_after = best.time;
  double even_time = 0;
  for (int64_t layer = 0; layer < profile.layers(); ++layer) {
    const LayerDemand demand(profile, layer, fleet.TransfersCost());
    even_time += EvenTime(demand, fleet.paces);
    plan.time_before += BusiestTime(demand, old_fleet, old_placement.layer(layer));
  }
  for (size_t expert = 0; expert < current.all().size(); ++expert) {
    const DeviceSet holders = best.placement.all()[expert];
    plan.replicas += std::popcount(holders) - 1;
    for (DeviceSet added = holders & ~current.all()[expert]; added != 0; added &= added - 1) {
      ++plan.new_copies;
      plan.new_bytes += fleet.expert_bytes[std::countr_zero(added)];
    }
  }
  plan.time_before /= even_time;
  plan.time_after /= even_time;
  plan.map = best.placement.ToMap(fleet.sites);
  return plan;
}

}  // namespace mx
