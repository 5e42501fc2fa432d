#include "backends/cpu/router.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "backends/cpu/row_math.h"

namespace mx::cpu {
namespace {

// Each gets the index and score of one of the best, in order.
void PickBest(std::span<const float> scores, std::span<Choice> best) {
  std::ranges::fill(best, Choice{.weight = -INFINITY});
  for (int32_t index = 0; index < std::ssize(scores); ++index) {
    if (scores[index] <= best.back().weight) continue;
    size_t place = best.size() - 1;
    for (; place > 0 && best[place - 1].weight < scores[index]; --place) {
      best[place] = best[place - 1];
    }
    best[place] = {.expert = index, .weight = scores[index]};
  }
}

void RuleOutWorseGroups(const RouterRule& rule, std::span<float> scores) {
  const size_t size = scores.size() / rule.groups;
  std::array<float, kMaxRouterGroups> totals{};
  for (int32_t group = 0; group < rule.groups; ++group) {
    std::array<Choice, 2> best;
    PickBest(scores.subspan(group * size, size), best);
    totals[group] = best[0].weight + (rule.sigmoid ? best[1].weight : 0);
  }
  std::array<Choice, kMaxRouterGroups> ranked;
  PickBest(std::span(totals).first(rule.groups), std::span(ranked).first(rule.groups));
  for (int32_t rank = rule.kept_groups; rank < rule.groups; ++rank) {
    std::ranges::fill(scores.subspan(ranked[rank].expert * size, size), -INFINITY);
  }
}

}  // namespace

void ChooseExperts(const RouterRule& rule, const float* choice_bias, std::span<float> logits,
                   std::span<float> probabilities, std::span<Choice> choices) {
  if (!AllFinite(logits) || (choice_bias != nullptr && !AllFinite({choice_bias, logits.size()}))) {
    for (int32_t i = 0; i < std::ssize(choices); ++i) choices[i] = {.expert = i, .weight = NAN};
    return;
  }
  float sum = kTinyWeight;
  if (rule.sigmoid) {
    for (float& term : logits) sum += term = 1 / (1 + std::exp(-term));
  } else {
    sum = Exponentiate(logits, Highest(logits), 1, logits.data());
  }
  for (size_t e = 0; e < logits.size(); ++e) {
    probabilities[e] = logits[e] / sum;
    if (!rule.sigmoid) logits[e] = probabilities[e];
    if (choice_bias != nullptr) logits[e] += choice_bias[e];
  }
  if (rule.kept_groups < rule.groups) RuleOutWorseGroups(rule, logits);
  PickBest(logits, choices);

  float total = kTinyWeight;
  for (Choice& choice : choices) {
    total += choice.weight = probabilities[choice.expert] * (rule.sigmoid ? sum : 1);
  }
  if (!rule.normalizes) return;
  for (Choice& choice : choices) choice.weight /= total;
}

}  // namespace mx::cpu
