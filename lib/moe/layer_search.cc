#include "moe/layer_search.h"

#include <algorithm>
#include <bit>
#include <initializer_list>
#include <numeric>
#include <random>

namespace mx {
namespace {

// As shares of the even time: what it costs to move every expert, and to replicate every expert.
constexpr double kMovePenalty = 0.02;
constexpr double kReplicaPenalty = 0.04;
// Guides the search across plateaus, where two devices tie for the busiest.
constexpr double kSpreadWeight = 0.25;
constexpr int64_t kTrialsPerDescent = 100'000;
constexpr int64_t kTrialsForRestarts = 60'000;
// Going over this many experts or replicas counts as a trial too, so that trials bound the time.
constexpr int64_t kLooksPerTrial = 64;

struct Change {
  int64_t expert;
  DeviceSet holders;
};

class Search {
 public:
  explicit Search(const LayerProblem& problem)
      : problem_(problem),
        experts_(std::ssize(problem.demand.rows)),
        devices_(std::ssize(problem.devices)),
        unit_(std::max(EvenTime(problem.demand, problem.devices), 1e-30)),
        hottest_first_(experts_),
        load_(problem.demand, problem.devices) {
    std::iota(hottest_first_.begin(), hottest_first_.end(), 0);
    std::ranges::stable_sort(hottest_first_, std::greater(),
                             [&](int64_t expert) { return problem.demand.rows[expert]; });
  }

  LayerPlan Run() {
    for (const bool from_current : {true, false}) {
      Start(from_current);
      Descend();
    }
    // Small layers are lumpy enough to trap a descent, and cheap enough to try again many times.
    while (trials_ < kTrialsForRestarts && devices_ > 1) {
      for (int64_t expert = 0; expert < experts_; ++expert) Place({expert, best_.holders[expert]});
      Shake();
      Descend();
    }
    return best_;
  }

 private:
  DeviceSet Holders(int64_t expert) const { return load_.holders()[expert]; }
  bool HasRoom(int64_t device) const { return load_.copies(device) < problem_.slots[device]; }

  void Place(const Change& change) {
    const DeviceSet elsewhere = ~problem_.current[change.expert];
    new_copies_ += std::popcount(change.holders & elsewhere) -
                   std::popcount(Holders(change.expert) & elsewhere);
    load_.Place(change.expert, change.holders);
  }

  bool Fits() const {
    for (int64_t device = 0; device < devices_; ++device) {
      if (load_.copies(device) > problem_.slots[device]) return false;
    }
    return load_.copies() <= problem_.all_slots;
  }

  double Cost(double spread_weight) const {
    const LayerLoad::Times times = load_.Measure();
    const double penalties = kMovePenalty * static_cast<double>(new_copies_) +
                             kReplicaPenalty * static_cast<double>(load_.copies() - experts_);
    return (times.busiest + spread_weight * times.root_mean_square) / unit_ +
           penalties / static_cast<double>(experts_);
  }

  // Gives each expert one holder, hottest first, then brings back what replicas still fit.
  void Start(bool from_current) {
    for (int64_t expert = 0; expert < experts_; ++expert) Place({expert, 0});
    if (from_current) {
      for (const int64_t expert : hottest_first_) PlaceBest(expert, problem_.current[expert]);
    }
    for (const int64_t expert : hottest_first_) {
      if (Holders(expert) == 0) PlaceBest(expert, ~DeviceSet{0});
    }
    for (int64_t expert = 0; from_current && expert < experts_; ++expert) {
      if ((Holders(expert) & problem_.current[expert]) == 0) continue;
      Try({{expert, problem_.current[expert]}}, /*must_gain=*/false);
    }
  }

  void PlaceBest(int64_t expert, DeviceSet among) {
    Change best = {expert, 0};
    double best_cost = 0;
    for (int64_t device = 0; device < devices_; ++device) {
      if ((among & Only(device)) == 0 || !HasRoom(device)) continue;
      Place({expert, Only(device)});
      if (const double cost = Cost(kSpreadWeight); best.holders == 0 || cost < best_cost) {
        best.holders = Only(device);
        best_cost = cost;
      }
      Place({expert, 0});
    }
    Place(best);
  }

  // Makes one or two changes, and takes them back unless they fit and gain.
  bool Try(std::initializer_list<Change> changes, bool must_gain = true) {
    trials_ += 1 + std::max<int64_t>(load_.copies() - experts_, 0) / kLooksPerTrial;
    const Change first = {changes.begin()->expert, Holders(changes.begin()->expert)};
    const Change last = {std::rbegin(changes)->expert, Holders(std::rbegin(changes)->expert)};
    for (const Change& change : changes) Place(change);
    if (Fits()) {
      const double cost = Cost(kSpreadWeight);
      if (!must_gain || cost < cost_ - 1e-9) {
        cost_ = cost;
        return true;
      }
    }
    Place(first);
    if (last.expert != first.expert) Place(last);
    return false;
  }

  // Drops, moves or copies one of the expert's copies.
  bool ImproveAlone(int64_t expert, int64_t from) {
    const DeviceSet holders = Holders(expert);
    const DeviceSet others = holders & ~Only(from);
    if (others != 0 && Try({{expert, others}})) return true;
    for (int64_t to = 0; to < devices_; ++to) {
      if ((holders & Only(to)) != 0 || !HasRoom(to)) continue;
      if (Try({{expert, others | Only(to)}}) || Try({{expert, holders | Only(to)}})) return true;
    }
    return false;
  }

  // Swaps one of the expert's copies with another's, or takes over the slot of another's replica.
  bool ImproveWithAnother(int64_t expert, int64_t from) {
    const DeviceSet holders = Holders(expert);
    trials_ += experts_ / kLooksPerTrial;
    for (int64_t other = 0; other < experts_; ++other) {
      const DeviceSet theirs = Holders(other);
      for (DeviceSet rest = theirs & ~holders; rest != 0; rest &= rest - 1) {
        const DeviceSet to = Only(std::countr_zero(rest));
        const DeviceSet both = to | Only(from);
        if ((theirs & Only(from)) == 0 && Try({{expert, holders ^ both}, {other, theirs ^ both}})) {
          return true;
        }
        if (theirs != to && Try({{expert, holders | to}, {other, theirs ^ to}})) return true;
      }
    }
    return false;
  }

  bool Sweep(bool (Search::*improve)(int64_t, int64_t), int64_t last_trial) {
    bool improved = false;
    for (const int64_t expert : hottest_first_) {
      if (trials_ >= last_trial) return false;
      for (DeviceSet rest = Holders(expert); rest != 0; rest &= rest - 1) {
        if (!(this->*improve)(expert, std::countr_zero(rest))) continue;
        improved = true;
        KeepIfBest();
        break;
      }
    }
    return improved;
  }

  void Descend() {
    const int64_t last_trial = ++trials_ + kTrialsPerDescent;
    cost_ = Cost(kSpreadWeight);
    KeepIfBest();
    while (Sweep(&Search::ImproveAlone, last_trial) ||
           Sweep(&Search::ImproveWithAnother, last_trial)) {
    }
  }

  void KeepIfBest() {
    const double cost = Cost(0);
    if (!best_.holders.empty() && cost >= best_cost_ - 1e-9) return;
    best_cost_ = cost;
    best_ = {load_.holders(), load_.Measure().busiest, cost * unit_};
  }

  void Shake() {
    const auto pick = [&](int64_t count) { return static_cast<int64_t>(random_() % count); };
    for (int64_t left = 1 + pick(4); left > 0; --left) {
      const int64_t a = pick(experts_);
      const int64_t b = pick(experts_);
      if (pick(2) == 0) {
        Try({{a, Holders(b)}, {b, Holders(a)}}, /*must_gain=*/false);
      } else {
        Try({{a, Only(pick(devices_)) | Only(pick(devices_))}}, /*must_gain=*/false);
      }
    }
  }

  const LayerProblem& problem_;
  int64_t experts_;
  int64_t devices_;
  double unit_;
  std::vector<int64_t> hottest_first_;
  std::mt19937 random_{1};

  LayerLoad load_;
  int64_t new_copies_ = 0;
  double cost_ = 0;
  int64_t trials_ = 0;
  LayerPlan best_{};
  double best_cost_ = 0;
};

}  // namespace

double EvenTime(const LayerDemand& demand, std::span<const DevicePace> devices) {
  double speed = 0;
  for (const DevicePace& device : devices) speed += device.speed;
  return std::accumulate(demand.rows.begin(), demand.rows.end(), 0.0) / speed;
}

LayerPlan SearchLayer(const LayerProblem& problem) { return Search(problem).Run(); }

}  // namespace mx
