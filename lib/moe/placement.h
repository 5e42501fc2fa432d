#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/function_ref.h"
#include "moe/sparse_layers.h"
#include "proto/stored.h"

namespace mx {

constexpr int kMaxDevices = 64;
constexpr int64_t kMaxExperts = 4096;  // in one layer
constexpr int64_t kMaxExpertsInAll = 1 << 17;

// Bit d stands for device d.
using DeviceSet = uint64_t;
constexpr DeviceSet Only(int64_t device) { return DeviceSet{1} << device; }

// What placing experts needs to know of a device.
struct Site {
  std::string name;
  int64_t memory_bytes = 0;
  double speed = 1;
  // By default, a device gets experts only when those of earlier turns are full.
  enum class Turn : uint8_t { kGpu, kUsual, kDisk, kLast } turn = Turn::kUsual;
};

// The memory that an expert takes on a device; negative if it cannot run there.
using Footprints = FunctionRef<int64_t(int64_t layer, int64_t expert, int64_t device)>;

// An expert map spelled out: the holders of every expert of every sparse layer.
class Placement {
 public:
  Placement(SparseLayers layers, int64_t experts)
      : sparse_(std::move(layers)),
        layers_(sparse_.size()),
        experts_(experts),
        holders_(layers_ * experts) {}

  // The same shape, with no holders.
  Placement Blank() const { return {sparse_, experts_}; }

  int64_t layers() const { return layers_; }
  int64_t experts() const { return experts_; }
  DeviceSet& at(int64_t layer, int64_t expert) { return holders_[layer * experts_ + expert]; }
  DeviceSet at(int64_t layer, int64_t expert) const { return holders_[layer * experts_ + expert]; }
  std::span<const DeviceSet> layer(int64_t index) const {
    return std::span(holders_).subspan(index * experts_, experts_);
  }

  std::span<const DeviceSet> all() const { return holders_; }

  // Experts that `map` does not name keep their default places: dealt out in proportion to the
  // devices' speeds, turn by turn, while they have room. One that fits nowhere is left with no
  // holder. Fails on an unknown device or an index out of range.
  static Placement FromMap(const proto::ExpertMap& map, const SparseLayers& layers, int64_t experts,
                           std::span<const Site> sites, Footprints footprints);

  // The bytes on each device. Fails if one holds an expert that it cannot run.
  std::vector<int64_t> Usage(std::span<const Site> sites, Footprints footprints) const;
  // Fails on an expert with no home, or on a device that cannot run or hold its share.
  void Check(std::span<const Site> sites, Footprints footprints) const;

  // A map that names every expert.
  proto::ExpertMap ToMap(std::span<const Site> sites) const;

 private:
  // Of the sparse layers among those that an entry names.
  std::vector<int64_t> NamedLayers(const proto::ExpertMap::Placement& placement, int entry) const;
  void Apply(const proto::ExpertMap& map, std::span<const Site> sites);
  void DealOut(const Placement& preferred, std::span<const Site> sites, Footprints footprints);

  SparseLayers sparse_;
  int64_t layers_;
  int64_t experts_;
  std::vector<DeviceSet> holders_;
};

}  // namespace mx
