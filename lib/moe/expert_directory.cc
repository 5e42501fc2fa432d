#include "moe/expert_directory.h"

#include <algorithm>
#include <functional>
#include <ranges>
#include <utility>

#include "base/digest.h"
#include "moe/stopover.h"

namespace mx {
namespace {

// Runs `attempt` on every rank, and fails on all unless all succeed with the same value.
void Jointly(RankGroup* ranks, RankGroup::Wait wait, const char* action,
             FunctionRef<int64_t()> attempt) {
  if (ranks == nullptr) return void(attempt());
  std::optional<Failure> failure;
  int64_t value = 0;
  try {
    value = attempt();
  } catch (...) {
    failure = Failure::FromCurrentException();
    value = -static_cast<int64_t>(failure->code());
  }
  const std::vector<int64_t> votes = ranks->Vote(RankGroup::Topic::kMap, value, wait);
  if (!failure && std::ranges::count(votes, value) == std::ssize(votes)) return;
  ranks->Linger(RankGroup::Topic::kMap);
  if (failure) failure->Throw();
  if (const auto failed = std::ranges::min_element(votes); *failed < 0) {
    Fail(Code::kDevice, "rank {} could not {}", failed - votes.begin(), action);
  }
  Fail(Code::kInvalidArgument, "rank {} was given another expert map than rank {}",
       std::ranges::find_if(votes, [&](int64_t vote) { return vote != value; }) - votes.begin(),
       ranks->rank());
}

}  // namespace

Site SiteOf(const DeviceInfo& device) {
  Site site = {device.name, device.memory_bytes, device.speed};
  if (device.is_gpu) site.turn = Site::Turn::kGpu;
  if (device.kind == kDisk) site.turn = Site::Turn::kDisk;
  if (device.by_map_only) site.turn = Site::Turn::kLast;
  return site;
}

ExpertDirectory::ExpertDirectory(std::vector<std::unique_ptr<ExpertDevice>> devices,
                                 std::vector<ExpertSource> sources, SparseLayers layers,
                                 RankGroup* ranks)
    : devices_(std::move(devices)),
      sources_(std::move(sources)),
      layers_(std::move(layers)),
      experts_(sources_.empty() ? 0 : std::ssize(sources_) / layers_.size()),
      ranks_(ranks) {
  for (const auto& device : devices_) sites_.push_back(SiteOf(device->info()));
}

DeviceSet ExpertDirectory::DevicesWhere(FunctionRef<bool(const DeviceInfo&)> test) const {
  DeviceSet found = 0;
  for (const auto& [index, device] : std::views::enumerate(devices_)) {
    if (test(device->info())) found |= Only(index);
  }
  return found;
}

DeviceSet ExpertDirectory::DevicesOfKind(std::string_view kind) const {
  return DevicesWhere([&](const DeviceInfo& info) { return info.kind == kind; });
}

DeviceSet ExpertDirectory::OwnDevices() const {
  return DevicesWhere([](const DeviceInfo& info) { return info.remote_rank < 0; });
}

int64_t ExpertDirectory::Footprint(int64_t layer, int64_t expert, int64_t device) const {
  return devices_[device]->Footprint(sources_[layer * experts_ + expert]);
}

Placement ExpertDirectory::Resolve(const proto::ExpertMap& map) const {
  const auto footprints = std::bind_front(&ExpertDirectory::Footprint, this);
  Placement placement = Placement::FromMap(map, layers_, experts_, sites_, footprints);
  placement.Check(sites_, footprints);
  return placement;
}

void ExpertDirectory::SetMap(const proto::ExpertMap& map, LoadProgress progress) {
  const std::lock_guard lock(set_mutex_);
  const Placement target = Agree(map);
  const Placement old = table_ ? table_->placement : target;
  // CPU groups draw on the host's memory together, which the budget guards.
  const std::optional<Placement> stopover =
      FindStopover(old, target, ~DevicesOfKind("cpu"), sites_,
                   std::bind_front(&ExpertDirectory::Footprint, this));
  if (!stopover) return MoveTo(target, progress);

  MoveTo(*stopover, progress);
  try {
    MoveTo(target, progress);
  } catch (...) {
    GoBackTo(old, Failure::FromCurrentException());
    throw;
  }
}

Placement ExpertDirectory::Agree(const proto::ExpertMap& map) const {
  std::optional<Placement> placement;
  const auto wait = table_ ? RankGroup::Wait::kDeadline : RankGroup::Wait::kWhileAlive;
  Jointly(ranks_, wait, "use its expert map", [&] {
    const std::span<const std::byte> holders = std::as_bytes(placement.emplace(Resolve(map)).all());
    Digest digest;
    digest.Add({reinterpret_cast<const char*>(holders.data()), holders.size()});
    return digest.value();
  });
  return std::move(*placement);
}

// No rank switches before all have their new experts, and none frees its old ones before all have
// switched.
void ExpertDirectory::MoveTo(const Placement& placement, LoadProgress progress) {
  std::shared_ptr<const ExpertTable> next;
  try {
    Jointly(ranks_, RankGroup::Wait::kWhileAlive, "load its experts", [&] {
      next = std::make_shared<const ExpertTable>(BuildTable(placement, progress));
      if (ranks_ != nullptr) AllowForRanks(next);
      return 0;
    });
    Publish(std::move(next));
    Jointly(ranks_, RankGroup::Wait::kWhileAlive, "switch maps", [] { return 0; });
  } catch (...) {
    AllowForRanks(nullptr);
    throw;
  }
  AllowForRanks(nullptr);
}

void ExpertDirectory::AllowForRanks(std::shared_ptr<const ExpertTable> table) {
  const std::lock_guard lock(current_mutex_);
  other_.swap(table);  // the old one is freed after the lock
}

std::shared_ptr<const Weights> ExpertDirectory::FindLoaded(int64_t layer, int64_t expert,
                                                           int64_t device) const {
  CheckIndex(layer, layers_.size(), "layer");
  CheckIndex(expert, experts_, "expert");
  const std::lock_guard lock(current_mutex_);
  for (const ExpertTable* table : {current_.get(), other_.get()}) {
    for (const Replica& replica :
         table != nullptr ? table->at(layer, expert) : std::span<const Replica>()) {
      if (replica.device == device && replica.weights) return replica.weights;
    }
  }
  Fail(Code::kInternal, "expert {} of layer {} is not here", expert, layers_.numbers[layer]);
}

void ExpertDirectory::GoBackTo(const Placement& old, const Failure& cause) {
  try {
    MoveTo(old, [](int64_t) {});
  } catch (const std::exception& error) {
    Fail(cause.code(),
         "{}; the experts that had made room could not return ({}), and run on other devices",
         cause.message(), error.what());
  }
}

ExpertTable ExpertDirectory::BuildTable(const Placement& placement, LoadProgress progress) const {
  ExpertTable table = {placement, std::vector<std::vector<Replica>>(sources_.size()), {}};
  for (int64_t layer = 0; layer < layers_.size(); ++layer) {
    for (int64_t device = 0; device < std::ssize(devices_); ++device) {
      std::vector<ExpertSource> missing;
      for (int64_t expert = 0; expert < experts_; ++expert) {
        if ((placement.at(layer, expert) & Only(device)) == 0) continue;
        const int64_t slot = layer * experts_ + expert;
        const auto held = table_ ? table_->at(layer, expert) : std::span<const Replica>();
        if (const auto kept = std::ranges::find(held, device, &Replica::device);
            kept != held.end()) {
          table.replicas[slot].push_back(*kept);
        } else {
          missing.push_back(sources_[slot]);
        }
      }
      auto loaded = devices_[device]->Load(missing, /*live=*/table_ != nullptr, progress);
      for (auto&& [source, weights] : std::views::zip(missing, loaded)) {
        table.replicas[layer * experts_ + source.index].push_back({device, std::move(weights)});
      }
    }
  }
  ListResident(table);
  return table;
}

void ExpertDirectory::ListResident(ExpertTable& table) const {
  table.resident.resize(layers_.size());
  for (int64_t layer = 0; layer < layers_.size(); ++layer) {
    std::vector<const Weights*> experts;
    for (int64_t expert = 0; expert < experts_; ++expert) {
      const std::span<const Replica> replicas = table.at(layer, expert);
      if (replicas.size() != 1 || !devices_[replicas[0].device]->info().has_trunk) break;
      experts.push_back(replicas[0].weights.get());
    }
    if (std::ssize(experts) == experts_) table.resident[layer] = std::move(experts);
  }
}

void ExpertDirectory::Publish(std::shared_ptr<const ExpertTable> table) {
  const auto release = std::make_shared<std::promise<void>>();
  std::future<void> released = release->get_future();
  std::shared_ptr<const ExpertTable> view(table.get(),
                                          [release](const ExpertTable*) { release->set_value(); });
  {
    const std::lock_guard lock(current_mutex_);
    current_.swap(view);
    if (ranks_ != nullptr) other_ = table_;
  }
  view.reset();
  if (table_) table_released_.wait();
  table_ = std::move(table);
  table_released_ = std::move(released);
}

std::shared_ptr<const ExpertTable> ExpertDirectory::Current() const {
  const std::lock_guard lock(current_mutex_);
  return current_;
}

}  // namespace mx
