#pragma once

#include <cstdint>
#include <future>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "backends/expert_device.h"
#include "base/failure.h"
#include "base/pinned.h"
#include "moe/placement.h"
#include "moe/rank_group.h"

namespace mx {

struct Replica {
  int64_t device = 0;
  std::shared_ptr<const Weights> weights;
};

// The experts that are loaded under one map. It never changes.
struct ExpertTable {
  Placement placement;
  std::vector<std::vector<Replica>> replicas;  // [layer][expert]
  // For each layer: its experts, if they are all on the trunk's GPU and nowhere else.
  std::vector<std::vector<const Weights*>> resident;

  std::span<const Replica> at(int64_t layer, int64_t expert) const {
    return replicas[layer * placement.experts() + expert];
  }
};

Site SiteOf(const DeviceInfo& device);

// Keeps a model's experts on the devices that its map names. Safe to use from any thread.
class ExpertDirectory : Pinned {
 public:
  // `sources` lists each layer's experts in turn. Nothing is loaded until the first SetMap. With
  // `ranks`, that call is joint.
  ExpertDirectory(std::vector<std::unique_ptr<ExpertDevice>> devices,
                  std::vector<ExpertSource> sources, SparseLayers layers, RankGroup* ranks);

  std::span<const std::unique_ptr<ExpertDevice>> devices() const { return devices_; }
  DeviceSet DevicesOfKind(std::string_view kind) const;
  // Those of this process.
  DeviceSet OwnDevices() const;
  int64_t Footprint(int64_t layer, int64_t expert, int64_t device) const;

  // Where `map` would put every expert. Fails if that cannot work, or ranks differ on it.
  Placement Agree(const proto::ExpertMap& map) const;

  // Loads what is new while steps go on, swaps tables, and evicts what is old once the last pass
  // that uses it has ended. If it throws, the old map stands or, after a
  // stopover, is restored.
  void SetMap(const proto::ExpertMap& map, LoadProgress progress);

  // The table in force. Hold it briefly, for one pass at most: SetMap waits for it.
  std::shared_ptr<const ExpertTable> Current() const;
  proto::ExpertMap CurrentMap() const { return Current()->placement.ToMap(sites_); }
  // For another rank, which may be a map ahead of this one or behind it. Fails if it is not here.
  std::shared_ptr<const Weights> FindLoaded(int64_t layer, int64_t expert, int64_t device) const;

 private:
  DeviceSet DevicesWhere(FunctionRef<bool(const DeviceInfo&)> test) const;
  Placement Resolve(const proto::ExpertMap& map) const;
  void MoveTo(const Placement& placement, LoadProgress progress);
  void AllowForRanks(std::shared_ptr<const ExpertTable> table);
  void ListResident(ExpertTable& table) const;
  ExpertTable BuildTable(const Placement& placement, LoadProgress progress) const;
  void GoBackTo(const Placement& old, const Failure& cause);
  void Publish(std::shared_ptr<const ExpertTable> table);

  std::vector<std::unique_ptr<ExpertDevice>> devices_;
  std::vector<Site> sites_;
  std::vector<ExpertSource> sources_;
  SparseLayers layers_;
  int64_t experts_;
  RankGroup* ranks_;

  std::mutex set_mutex_;
  std::shared_ptr<const ExpertTable> table_;
  std::future<void> table_released_;

  mutable std::mutex current_mutex_;
  // Points to `table_` but does not free it, so that a step never pays for an eviction.
  std::shared_ptr<const ExpertTable> current_;
  // While ranks change maps: the table that is about to come into force, or has just left it.
  std::shared_ptr<const ExpertTable> other_;
};

}  // namespace mx
