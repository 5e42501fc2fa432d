#include "moe/placement.h"

#include <algorithm>
#include <bit>
#include <format>
#include <functional>
#include <map>
#include <mdspan>
#include <numeric>
#include <ranges>

#include "base/error.h"
#include "base/memory.h"
#include "proto/lists.h"

namespace mx {
namespace {

// An empty list means all.
std::vector<int32_t> Indices(const google::protobuf::RepeatedField<int32_t>& listed, int64_t count,
                             std::string_view noun, int entry) {
  std::vector<int32_t> indices(listed.begin(), listed.end());
  for (const int32_t index : indices) {
    if (index >= 0 && index < count) continue;
    Fail(Code::kInvalidArgument,
         "expert map: placement {} names {} {}, but the model's {}s are 0 to {}", entry, noun,
         index, noun, count - 1);
  }
  if (indices.empty()) {
    indices.resize(count);
    std::iota(indices.begin(), indices.end(), 0);
    return indices;
  }
  std::ranges::sort(indices);
  indices.erase(std::unique(indices.begin(), indices.end()), indices.end());
  return indices;
}

DeviceSet Holders(const proto::ExpertMap::Placement& placement, std::span<const Site> sites,
                  int entry) {
  if (placement.devices().empty()) {
    Fail(Code::kInvalidArgument,
         "expert map: placement {} names no device, which leaves its experts with no home", entry);
  }
  DeviceSet holders = 0;
  for (const std::string& name : placement.devices()) {
    const auto site = std::ranges::find(sites, name, &Site::name);
    if (site == sites.end()) {
      Fail(Code::kInvalidArgument,
           "expert map: placement {} names the unknown device '{}'; the devices are: {}", entry,
           name, JoinNames(sites, [](const Site& s) { return s.name; }));
    }
    holders |= Only(site - sites.begin());
  }
  return holders;
}

}  // namespace

Placement Placement::FromMap(const proto::ExpertMap& map, const SparseLayers& layers,
                             int64_t experts, std::span<const Site> sites, Footprints footprints) {
  Placement defaults(layers, experts);
  defaults.DealOut(defaults.Blank(), sites, footprints);
  Placement placement(layers, experts);
  placement.Apply(map, sites);
  placement.DealOut(defaults, sites, footprints);
  return placement;
}

// Gives a holder to each expert that has none: the preferred one if it has room.
void Placement::DealOut(const Placement& preferred, std::span<const Site> sites,
                        Footprints footprints) {
  std::vector<int64_t> used = Usage(sites, footprints);
  std::vector<double> dealt(layers_ * sites.size());
  const std::mdspan counts(dealt.data(), layers_, sites.size());
  const auto deal = [&](int64_t layer, int64_t expert, DeviceSet among) {
    const auto finish = [&](int64_t device) {
      return std::pair(sites[device].turn, (counts[layer, device] + 1) / sites[device].speed);
    };
    int64_t best = -1;
    for (int64_t device = 0; device < std::ssize(sites); ++device) {
      const int64_t bytes = (among & Only(device)) != 0 ? footprints(layer, expert, device) : -1;
      if (bytes < 0 || bytes > sites[device].memory_bytes - used[device]) continue;
      if (best < 0 || finish(device) < finish(best)) best = device;
    }
    if (best < 0) return;
    at(layer, expert) = Only(best);
    used[best] += footprints(layer, expert, best);
    ++counts[layer, best];
  };
  for (const bool anywhere : {false, true}) {
    // Expert by expert, so that a small device serves every layer and not only the first few.
    for (int64_t expert = 0; expert < experts_; ++expert) {
      for (int64_t layer = 0; layer < layers_; ++layer) {
        if (at(layer, expert) != 0) continue;
        deal(layer, expert, anywhere ? ~DeviceSet{0} : preferred.at(layer, expert));
      }
    }
  }
}

std::vector<int64_t> Placement::NamedLayers(const proto::ExpertMap::Placement& placement,
                                            int entry) const {
  std::vector<int64_t> layers;
  if (placement.layers().empty()) {
    layers.resize(layers_);
    std::iota(layers.begin(), layers.end(), 0);
    return layers;
  }
  for (const int32_t number : Indices(placement.layers(), sparse_.model_layers, "layer", entry)) {
    if (sparse_.Has(number)) layers.push_back(sparse_.IndexFrom(number));
  }
  if (layers.empty()) {
    Fail(Code::kInvalidArgument,
         "expert map: placement {} names only dense layers; those with experts are {}", entry,
         JoinNames(sparse_.numbers));
  }
  return layers;
}

void Placement::Apply(const proto::ExpertMap& map, std::span<const Site> sites) {
  constexpr int64_t kMaxMentions = 512 * kMaxExpertsInAll;
  int64_t mentions = 0;
  for (int entry = 0; entry < map.placements_size(); ++entry) {
    if (experts_ == 0) Fail(Code::kInvalidArgument, "expert map: the model has no experts");
    const proto::ExpertMap::Placement& placement = map.placements(entry);
    const DeviceSet holders = Holders(placement, sites, entry);
    const std::vector<int32_t> experts = Indices(placement.experts(), experts_, "expert", entry);
    for (const int64_t layer : NamedLayers(placement, entry)) {
      for (const int32_t expert : experts) at(layer, expert) = holders;
      mentions += std::ssize(experts);
    }
    if (mentions > kMaxMentions) {
      Fail(Code::kInvalidArgument,
           "expert map: its placements together cover more than the limit of {} experts",
           kMaxMentions);
    }
  }
}

std::vector<int64_t> Placement::Usage(std::span<const Site> sites, Footprints footprints) const {
  std::vector<int64_t> used(sites.size());
  for (int64_t slot = 0; slot < std::ssize(holders_); ++slot) {
    for (DeviceSet rest = holders_[slot]; rest != 0; rest &= rest - 1) {
      const int device = std::countr_zero(rest);
      const int64_t bytes = footprints(slot / experts_, slot % experts_, device);
      if (bytes < 0) {
        Fail(Code::kUnsupported, "expert map: {} cannot run expert {} of layer {}",
             sites[device].name, slot % experts_, sparse_.numbers[slot / experts_]);
      }
      used[device] += bytes;
    }
  }
  return used;
}

void Placement::Check(std::span<const Site> sites, Footprints footprints) const {
  if (const auto homeless = std::ranges::find(holders_, DeviceSet{0}); homeless != holders_.end()) {
    const int64_t slot = homeless - holders_.begin();
    Fail(Code::kOutOfMemory,
         "expert {} of layer {} has no home: no device that can run it has room, among {}",
         slot % experts_, sparse_.numbers[slot / experts_], JoinNames(sites, [](const Site& site) {
           return std::format("{} ({})", site.name, FormatBytes(site.memory_bytes));
         }));
  }
  const std::vector<int64_t> used = Usage(sites, footprints);
  for (const auto& [site, bytes] : std::views::zip(sites, used)) {
    if (bytes <= site.memory_bytes) continue;
    Fail(Code::kOutOfMemory, "expert map: it puts {} on {}, which holds {}", FormatBytes(bytes),
         site.name, FormatBytes(site.memory_bytes));
  }
}

proto::ExpertMap Placement::ToMap(std::span<const Site> sites) const {
  // Layers that put the same experts on the same devices share one entry.
  proto::ExpertMap map;
  std::map<std::pair<DeviceSet, std::vector<int32_t>>, proto::ExpertMap::Placement*> entries;
  for (int32_t layer = 0; layer < layers_; ++layer) {
    std::map<DeviceSet, std::vector<int32_t>> experts_by_holders;
    for (int32_t expert = 0; expert < experts_; ++expert) {
      experts_by_holders[at(layer, expert)].push_back(expert);
    }
    for (const auto& [holders, experts] : experts_by_holders) {
      proto::ExpertMap::Placement*& entry = entries[{holders, experts}];
      if (entry == nullptr) {
        entry = &AddItem(*map.mutable_placements());
        entry->mutable_experts()->Assign(experts.begin(), experts.end());
        for (const auto& [device, site] : std::views::enumerate(sites)) {
          if ((holders & Only(device)) != 0) AddItem(*entry->mutable_devices(), site.name);
        }
      }
      entry->add_layers(sparse_.numbers[layer]);
    }
  }
  return map;
}

}  // namespace mx
