#include "runtime/sampler.h"

#include <cmath>
#include <numeric>

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "base/error.h"

namespace mx {
namespace {

// The stages done the slow way, by sorting.
std::vector<double> ExpectedShares(const std::vector<float>& logits, const SamplingSettings& s) {
  std::vector<size_t> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t id) { return logits[id]; });
  if (s.top_k > 0) order.resize(std::min<size_t>(order.size(), s.top_k));
  const auto weight = [&](size_t id) {
    return std::exp((double{logits[id]} - logits[order[0]]) / s.temperature);
  };
  double total = 0;
  for (const size_t id : order) total += weight(id);

  std::vector<double> shares(logits.size());
  double kept = 0;
  for (const size_t id : order) {
    if (kept >= s.top_p * total || weight(id) < s.min_p) break;
    kept += shares[id] = weight(id);
  }
  for (double& share : shares) share /= kept;
  return shares;
}

RC_GTEST_PROP(Sampler, DrawsFromTheFilteredDistribution, (uint32_t seed)) {
  constexpr int kDraws = 3000;
  std::mt19937 random(seed);
  std::vector<float> logits(1 + random() % 50);
  for (float& logit : logits) logit = std::normal_distribution<float>(0, 2)(random);
  SamplingSettings settings;
  settings.seed = seed;
  settings.temperature = *rc::gen::element(0.3F, 1.0F, 2.5F);
  settings.top_k = *rc::gen::element(0, 1, 7, 1000);
  settings.top_p = *rc::gen::element(1.0F, 0.9F, 0.4F, 0.001F);
  settings.min_p = *rc::gen::element(0.0F, 0.1F, 1.0F);

  Sampler sampler(settings);
  std::vector<double> counts(logits.size());
  for (int i = 0; i < kDraws; ++i) ++counts[sampler.Sample(logits, {}, 0)];
  const std::vector<double> shares = ExpectedShares(logits, settings);
  for (size_t id = 0; id < logits.size(); ++id) {
    const double expected = shares[id] * kDraws;
    RC_ASSERT(std::abs(counts[id] - expected) <= (expected > 0 ? 3 + 5 * std::sqrt(expected) : 0));
  }
}

int32_t Choose(const SamplingSettings& settings, const std::vector<float>& logits,
               const std::vector<int32_t>& history = {}, int64_t generated = 0) {
  return Sampler(settings).Sample(logits, history, generated);
}

TEST(Sampler, GreedyTiesGoToTheLowerId) { EXPECT_EQ(Choose({}, {1, 3, 3, 2}), 1); }

TEST(Sampler, RepetitionPenalisesEachSeenTokenOnce) {
  SamplingSettings settings;
  settings.repetition_penalty = 2;
  EXPECT_EQ(Choose(settings, {4, 2.1F}, {0}), 1);
  EXPECT_EQ(Choose(settings, {4, 1.9F}, {0, 0, 0}), 0);
  EXPECT_EQ(Choose(settings, {-1, -1.9F}, {0}), 1);
}

TEST(Sampler, PresenceAndFrequencyCountOnlyTheAnswer) {
  SamplingSettings settings;
  settings.presence_penalty = 1;
  settings.frequency_penalty = 0.5F;
  EXPECT_EQ(Choose(settings, {4, 3.9F}, {0, 0, 0}, 0), 0);
  EXPECT_EQ(Choose(settings, {4, 2.1F}, {0, 0, 0}, 2), 1);
  EXPECT_EQ(Choose(settings, {4, 1.9F}, {0, 0, 0}, 2), 0);
}

TEST(Sampler, ForbiddenTokensAreNeverChosen) {
  SamplingSettings settings;
  settings.temperature = 1e6;
  settings.top_k = 2;
  settings.biases = {{0, -INFINITY}, {2, -INFINITY}};
  for (settings.seed = 0; settings.seed < 20U; settings.seed = settings.seed.value_or(0) + 1) {
    EXPECT_EQ(Choose(settings, {9, -9, 9}), 1);
  }
  settings.biases.push_back({1, -INFINITY});
  EXPECT_THROW(Choose(settings, {9, -9, 9}), Error);
}

}  // namespace
}  // namespace mx
