#include "moe/statistics.h"
#include "proto/lists.h"

#include <algorithm>
#include <cmath>
#include <mdspan>
#include <ranges>
#include <utility>

namespace mx {
namespace {

constexpr int64_t PairIndex(int64_t lower, int64_t higher) {
  return higher * (higher - 1) / 2 + lower;
}

template <class Sums, class More>
void AddEach(Sums& sums, const More& more) {
  for (auto&& [sum, added] : std::views::zip(sums, more)) sum += added;
}

}  // namespace

int64_t RoutingStatistics::PairsPerLayer() const {
  // Their table grows with the square of the experts, and is outside the memory budget.
  constexpr int64_t kMaxPairs = 1 << 23;
  const int64_t pairs = shape_.experts_per_token > 1 ? PairIndex(0, shape_.experts) : 0;
  return pairs * shape_.layers.size() <= kMaxPairs ? pairs : 0;
}

RoutingStatistics::Totals RoutingStatistics::Zero() const {
  const int64_t experts = shape_.layers.size() * shape_.experts;
  return {std::vector<int64_t>(shape_.layers.size()),
          std::vector<int64_t>(shape_.layers.size()),
          std::vector<int64_t>(experts),
          std::vector<double>(experts),
          std::vector<int64_t>(shape_.layers.size() * PairsPerLayer()),
          std::vector<DeviceWork>(devices_)};
}

void RoutingStatistics::Add(const RoutingRecord& record) {
  const std::lock_guard lock(mutex_);
  for (int64_t layer = record.first_layer(); layer < record.end_layer(); ++layer) {
    int64_t* expert_tokens = totals_.expert_tokens.data() + layer * shape_.experts;
    int64_t* pair_tokens = totals_.pair_tokens.data() + layer * PairsPerLayer();
    for (int64_t row = 0; row < record.rows(); ++row) {
      const std::span<const Choice> choices = record.choices(layer, row);
      if (std::isnan(choices[0].weight)) continue;
      ++totals_.tokens[layer];
      for (size_t i = 0; i < choices.size(); ++i) {
        ++expert_tokens[choices[i].expert];
        if (choices[i].dropped()) ++totals_.dropped[layer];
        for (const Choice& earlier : choices.first(PairsPerLayer() > 0 ? i : 0)) {
          const auto [lower, higher] = std::minmax(earlier.expert, choices[i].expert);
          ++pair_tokens[PairIndex(lower, higher)];
        }
      }
    }
  }
  AddEach(totals_.probability_sums, record.probability_sums());
  AddEach(totals_.work, record.work());
}

void RoutingStatistics::DescribeLayer(const Totals& totals, int32_t layer,
                                      proto::RoutingProfile::Layer& out) const {
  out.set_layer(shape_.layers.numbers[layer]);
  out.set_dropped(totals.dropped[layer]);
  out.set_tokens(totals.tokens[layer]);
  const int64_t layers = shape_.layers.size();
  const std::mdspan expert_tokens(totals.expert_tokens.data(), layers, shape_.experts);
  const std::mdspan probability_sums(totals.probability_sums.data(), layers, shape_.experts);
  const std::mdspan pair_tokens(totals.pair_tokens.data(), layers, PairsPerLayer());
  for (int32_t expert = 0; expert < shape_.experts; ++expert) {
    out.add_expert_tokens(expert_tokens[layer, expert]);
    out.add_probability_sums(probability_sums[layer, expert]);
    for (int32_t lower = 0; lower < expert && PairsPerLayer() > 0; ++lower) {
      const int64_t tokens = pair_tokens[layer, PairIndex(lower, expert)];
      if (tokens == 0) continue;
      proto::RoutingProfile::Pair& pair = AddItem(*out.mutable_pairs());
      pair.set_first(lower);
      pair.set_second(expert);
      pair.set_tokens(tokens);
    }
  }
}

RoutingStatistics::Totals RoutingStatistics::TakeTotals(bool reset) {
  Totals totals = Zero();  // allocated before steps are locked out
  const std::lock_guard lock(mutex_);
  if (reset) {
    std::swap(totals, totals_);
  } else {
    totals = totals_;
  }
  return totals;
}

void RoutingStatistics::PutBack(const Totals& totals) {
  const std::lock_guard lock(mutex_);
  for (const auto counts :
       {&Totals::tokens, &Totals::dropped, &Totals::expert_tokens, &Totals::pair_tokens}) {
    AddEach(totals_.*counts, totals.*counts);
  }
  AddEach(totals_.probability_sums, totals.probability_sums);
  AddEach(totals_.work, totals.work);
}

void RoutingStatistics::Snapshot(const ExpertDirectory& directory, bool reset,
                                 FunctionRef<void(proto::RoutingProfile)> take) {
  const Totals totals = TakeTotals(reset);
  try {
    take(Describe(totals, directory));
  } catch (...) {
    if (reset) PutBack(totals);
    throw;
  }
}

proto::RoutingProfile RoutingStatistics::Describe(const Totals& totals,
                                                  const ExpertDirectory& directory) const {
  proto::RoutingProfile profile;
  profile.set_experts_per_token(static_cast<int32_t>(shape_.experts_per_token));
  for (int32_t layer = 0; layer < shape_.layers.size(); ++layer) {
    DescribeLayer(totals, layer, AddItem(*profile.mutable_layers()));
  }
  for (int64_t device = 0; device < devices_; ++device) {
    const DeviceInfo& info = directory.devices()[device]->info();
    proto::RoutingProfile::Device& out = AddItem(*profile.mutable_devices());
    out.set_name(info.name);
    out.set_kind(info.kind);
    out.set_memory_bytes(info.memory_bytes);
    out.set_speed(info.speed);
    out.set_rows(totals.work[device].rows);
    out.set_seconds(totals.work[device].seconds);
    out.set_cache_hits(totals.work[device].cache.hits);
    out.set_cache_misses(totals.work[device].cache.misses);
    out.set_bytes_read(totals.work[device].cache.bytes_read);
    if (shape_.layers.size() > 0) {
      out.set_expert_bytes(std::max<int64_t>(0, directory.Footprint(0, 0, device)));
    }
  }
  *profile.mutable_map() = directory.CurrentMap();
  return profile;
}

}  // namespace mx
