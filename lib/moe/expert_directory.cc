#include "moe/expert_directory.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "moe/stopover.h"

namespace mx {

ExpertDirectory::ExpertDirectory(std::vector<std::unique_ptr<ExpertDevice>> devices,
                                 std::vector<ExpertSource> sources, SparseLayers layers)
    : devices_(std::move(devices)),
      sources_(std::move(sources)),
      layers_(std::move(layers)),
      experts_(sources_.empty() ? 0 : std::ssize(sources_) / layers_.size()) {
  for (const auto& device : devices_) {
    sites_.push_back({device->info().name, device->info().memory_bytes, device->info().speed});
  }
}

DeviceSet ExpertDirectory::DevicesOfKind(std::string_view kind) const {
  DeviceSet found = 0;
  for (int64_t device = 0; device < std::ssize(devices_); ++device) {
    if (devices_[device]->info().kind == kind) found |= Only(device);
  }
  return found;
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
  const Placement target = Resolve(map);
  const Placement old = table_ ? table_->placement : target;
  // CPU groups draw on the host's memory together, which the budget guards.
  const std::optional<Placement> stopover =
      FindStopover(old, target, ~DevicesOfKind("cpu"), sites_,
                   std::bind_front(&ExpertDirectory::Footprint, this));
  if (!stopover) return Publish(BuildTable(target, progress));

  Publish(BuildTable(*stopover, progress));
  try {
    Publish(BuildTable(target, progress));
  } catch (...) {
    GoBackTo(old, Failure::FromCurrentException());
    throw;
  }
}

void ExpertDirectory::GoBackTo(const Placement& old, const Failure& cause) {
  try {
    Publish(BuildTable(old, [](int64_t) {}));
  } catch (const std::exception& error) {
    Fail(cause.code(), cause.message(), "; the experts that had made room could not return (",
         error.what(), "), and run on other devices");
  }
}

ExpertTable ExpertDirectory::BuildTable(const Placement& placement, LoadProgress progress) const {
  ExpertTable table = {placement, std::vector<std::vector<Replica>>(sources_.size())};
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
      for (size_t i = 0; i < missing.size(); ++i) {
        table.replicas[layer * experts_ + missing[i].index].push_back(
            {device, std::move(loaded[i])});
      }
    }
  }
  return table;
}

void ExpertDirectory::Publish(ExpertTable table) {
  auto owned = std::make_unique<const ExpertTable>(std::move(table));
  const auto release = std::make_shared<std::promise<void>>();
  std::future<void> released = release->get_future();
  std::shared_ptr<const ExpertTable> view(owned.get(),
                                          [release](const ExpertTable*) { release->set_value(); });
  {
    const std::lock_guard lock(current_mutex_);
    current_.swap(view);
  }
  view.reset();
  if (table_) table_released_.wait();
  table_ = std::move(owned);
  table_released_ = std::move(released);
}

std::shared_ptr<const ExpertTable> ExpertDirectory::Current() const {
  const std::lock_guard lock(current_mutex_);
  return current_;
}

}  // namespace mx
