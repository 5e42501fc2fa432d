#include <bit>
#include <cmath>
#include <numeric>

#include "support/harness.h"

namespace mx::test {
namespace {

using nlohmann::json;

// Devices "cpu:0" on, with experts of one byte that all start on the first.
struct Problem {
  std::vector<std::vector<int64_t>> layers;
  std::vector<double> speeds;
  std::vector<int64_t> slots;

  json ToJson() const {
    json profile = {{"experts_per_token", 2},
                    {"map", {{"placements", {{{"devices", {"cpu:0"}}}}}}}};
    for (const std::vector<int64_t>& tokens : layers) {
      profile["layers"].push_back({{"layer", profile["layers"].size()},
                                   {"tokens", 1'000'000},
                                   {"expert_tokens", tokens},
                                   {"probability_sums", std::vector<double>(tokens.size())}});
    }
    for (size_t d = 0; d < speeds.size(); ++d) {
      profile["devices"].push_back({{"name", "cpu:" + std::to_string(d)},
                                    {"kind", "cpu"},
                                    {"memory_bytes", slots[d]},
                                    {"expert_bytes", 1},
                                    {"speed", speeds[d]}});
    }
    return profile;
  }

  std::vector<unsigned> Holders(const ExpertMap& map, int32_t layer) const {
    std::vector<unsigned> holders(layers[layer].size());
    for (int32_t expert = 0; expert < std::ssize(holders); ++expert) {
      for (const char c : map.Lookup(layer, expert)) {
        if (c >= '0' && c <= '9') holders[expert] |= 1U << (c - '0');
      }
    }
    return holders;
  }

  // With rows shared ideally, the bottleneck is the worst set of devices with the experts that
  // have nowhere else to go.
  double BusiestTime(const std::vector<unsigned>& holders) const {
    double worst = 0;
    for (unsigned set = 1; set < 1U << speeds.size(); ++set) {
      double rows = 0;
      double speed = 0;
      for (size_t e = 0; e < holders.size(); ++e) {
        if ((holders[e] & ~set) == 0) rows += static_cast<double>(layers[0][e]);
      }
      for (size_t d = 0; d < speeds.size(); ++d) speed += (set >> d & 1) * speeds[d];
      worst = std::max(worst, rows / speed);
    }
    return worst;
  }

  bool Fits(const std::vector<unsigned>& holders) const {
    for (size_t d = 0; d < slots.size(); ++d) {
      if (std::ranges::count_if(holders, [d](unsigned h) { return h >> d & 1; }) > slots[d])
        return false;
    }
    return true;
  }

  // Tries every set of holders for every expert.
  double Optimum(std::vector<unsigned>& holders) const {
    if (!Fits(holders)) return INFINITY;
    if (holders.size() == layers[0].size()) return BusiestTime(holders);
    double best = INFINITY;
    for (unsigned set = 1; set < 1U << speeds.size(); ++set) {
      holders.push_back(set);
      best = std::min(best, Optimum(holders));
      holders.pop_back();
    }
    return best;
  }
};

Plan PlanFor(const json& profile, const mx_plan_options& options = MX_INIT(mx_plan_options)) {
  return Profile::Parse(profile.dump()).PlanExpertMap(options);
}

std::vector<int64_t> Skewed(size_t experts, std::mt19937& random) {
  const double exponent = std::uniform_real_distribution(0.5, 2.0)(random);
  std::vector<int64_t> tokens(experts);
  for (size_t rank = 0; rank < experts; ++rank) {
    tokens[rank] =
        std::lround(static_cast<double>(700 + random() % 600) * 100 / std::pow(rank + 1, exponent));
  }
  std::ranges::shuffle(tokens, random);
  return tokens;
}

TEST(Planner, IsWithinFivePercentOfBruteForce) {
  std::mt19937 random(1);
  double worst = 0;
  for (int trial = 0; trial < 60; ++trial) {
    const size_t devices = 2 + trial % 3;
    const size_t experts = 12 - 2 * devices + (devices == 4 ? 1 : 0);
    Problem problem = {{Skewed(experts, random)}, {}, std::vector<int64_t>(devices)};
    for (size_t d = 0; d < devices; ++d) {
      problem.speeds.push_back(trial % 2 == 0 ? 1 : static_cast<double>(1 + random() % 4));
    }
    for (size_t slot = random() % 4 + experts; slot > 0; --slot)
      ++problem.slots[random() % devices];

    const Plan plan = PlanFor(problem.ToJson());
    const std::vector<unsigned> holders = problem.Holders(plan.map, 0);
    ASSERT_TRUE(problem.Fits(holders));
    const double even = std::reduce(problem.layers[0].begin(), problem.layers[0].end(), 0.0) /
                        std::reduce(problem.speeds.begin(), problem.speeds.end());
    // What the planner expects of the dispatcher can be no better than ideal sharing.
    const double planned = plan.report.time_after * even;
    EXPECT_GE(planned * (1 + 1e-9), problem.BusiestTime(holders));
    std::vector<unsigned> none;
    worst = std::max(worst, planned / problem.Optimum(none));
  }
  RecordProperty("worst_ratio", std::to_string(worst));
  EXPECT_LE(worst, 1.05);
}

TEST(Planner, ReplicatesAHotExpertAndNoOther) {
  const Problem problem = {{{10, 900, 30, 60}}, {1, 1}, {100, 100}};
  const Plan plan = PlanFor(problem.ToJson());
  EXPECT_EQ(plan.map.Lookup(0, 1), "cpu:0,cpu:1");
  EXPECT_EQ(plan.report.replicas, 1);
  EXPECT_EQ(plan.report.new_copies, 1);
  EXPECT_DOUBLE_EQ(plan.report.time_before, 2);
  EXPECT_NEAR(plan.report.time_after, 1, 1e-9);
}

TEST(Planner, LeavesItsOwnPlanAlone) {
  std::mt19937 random(2);
  const Problem problem = {{Skewed(16, random), Skewed(16, random)}, {1, 2, 1}, {14, 14, 14}};
  json profile = problem.ToJson();
  const Plan first = PlanFor(profile);
  profile["map"] = json::parse(first.map.Serialize(MX_FORMAT_JSON));
  const Plan second = PlanFor(profile);
  EXPECT_EQ(second.report.new_copies, 0);
  EXPECT_NEAR(second.report.time_before, first.report.time_after, 1e-9);
}

TEST(Planner, GroupsExpertsChosenTogetherWhenTransfersCost) {
  json profile = Problem{{{100, 100, 100, 100}}, {1, 1}, {2, 2}}.ToJson();
  profile["map"]["placements"].push_back({{"experts", {1, 3}}, {"devices", {"cpu:1"}}});
  profile["layers"][0]["pairs"] = {{{"first", 0}, {"second", 1}, {"tokens", 100}},
                                   {{"first", 2}, {"second", 3}, {"tokens", 100}}};
  EXPECT_EQ(PlanFor(profile).report.new_copies, 0);

  const std::vector<double> costs = {1, 1};
  mx_plan_options options = MX_INIT(mx_plan_options);
  options.transfer_costs = costs.data();
  options.device_count = 2;
  const Plan plan = PlanFor(profile, options);
  EXPECT_EQ(plan.map.Lookup(0, 0), plan.map.Lookup(0, 1));
  EXPECT_EQ(plan.map.Lookup(0, 2), plan.map.Lookup(0, 3));
  EXPECT_DOUBLE_EQ(plan.report.time_before, 2);
  EXPECT_DOUBLE_EQ(plan.report.time_after, 1.5);
}

TEST(Planner, FitsEveryLayerIntoTightMemory) {
  std::mt19937 random(3);
  Problem problem = {{}, {4, 1, 1}, {7, 13, 10}};
  for (int layer = 0; layer < 5; ++layer) problem.layers.push_back(Skewed(6, random));
  const Plan plan = PlanFor(problem.ToJson());
  std::vector<unsigned> all;
  for (int32_t layer = 0; layer < 5; ++layer) {
    for (const unsigned holders : problem.Holders(plan.map, layer)) all.push_back(holders);
  }
  EXPECT_TRUE(problem.Fits(all));
  EXPECT_EQ(std::ranges::count(all, 0U), 0);

  --problem.slots[0];
  EXPECT_TRUE(Fails([&] { PlanFor(problem.ToJson()); }, MX_ERROR_OUT_OF_MEMORY, {"room for 29"}));
}

TEST(Planner, ItsMapEvensOutARealRun) {
  const ExpertMap lopsided = ExpertMap::Parse(R"({"placements": [{"devices": ["cpu:0"]}]})");
  const Model model = Load(TinyFolder(), {.devices = "cpu:0,cpu:1", .map = lopsided.get()});
  EXPECT_TRUE(
      Fails([&] { model.GetProfile().PlanExpertMap(); }, MX_ERROR_INVALID_ARGUMENT, {"no routed"}));
  const auto run = [&] { return Start(model, RandomIds(1, 1)).Score(RandomIds(199, 2)); };
  const std::vector<float> scores = run();
  model.SetExpertMap(model.GetProfile(/*reset=*/true).PlanExpertMap().map);
  EXPECT_EQ(run(), scores);
  EXPECT_NEAR(static_cast<double>(model.GetProfile().Device(1).rows), 400, 20);
}

TEST(Planner, NeverMakesAMapThatFitsWorse) {
  std::mt19937 random(4);
  for (int trial = 0; trial < 6; ++trial) {
    // The fast device's slots are all in the layer that has most of the work.
    const Problem problem = {{Skewed(4, random), {1, 1, 1, 1}}, {1, 8}, {8, 4}};
    json profile = problem.ToJson();
    profile["map"]["placements"].push_back({{"layers", {0}}, {"devices", {"cpu:1"}}});
    const Plan plan = PlanFor(profile);
    EXPECT_LE(plan.report.time_after, plan.report.time_before * (1 + 1e-9));
  }
}

}  // namespace
}  // namespace mx::test
