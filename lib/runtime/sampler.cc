#include "runtime/sampler.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <numeric>
#include <utility>

#include "backends/cpu/row_math.h"
#include "base/error.h"

namespace mx {
namespace {

constexpr int64_t kMaxStopStrings = 256;
constexpr int64_t kMaxListedTokens = 1 << 22;
constexpr size_t kMaxStopBytes = 4096;
// T5 was trained on no longer answers, and one that loops would otherwise fill the context.
constexpr double kUsualAnswerTokens = 512;

constexpr auto kBetter = [](const Candidate& a, const Candidate& b) {
  return a.score > b.score || (a.score == b.score && a.token < b.token);
};

void CheckRange(std::string_view name, double value, double min, double max) {
  if (value >= min && value <= max) return;
  Fail(Code::kInvalidArgument, "{} is {:g}, but must be from {:g} to {:g}", name, value, min, max);
}

double SumOfScores(std::span<const Candidate> candidates) {
  return std::transform_reduce(candidates.begin(), candidates.end(), 0.0, std::plus(),
                               [](const Candidate& c) { return double{c.score}; });
}

}  // namespace

SamplingSettings SamplingSettings::FromGenerationConfig(const Json& config, const ModelSpec& spec) {
  const auto number = [&](std::string_view key, double absent, double min, double max) {
    const double value = config[key].NumberOr(absent);
    if (value < min || value > max) config[key].Reject(std::format("from {:g} to {:g}", min, max));
    return static_cast<float>(value);
  };
  SamplingSettings settings;
  if (config["do_sample"].BoolOr(false)) settings.temperature = number("temperature", 1, 0, 1e6);
  settings.top_k = static_cast<int64_t>(std::max(0.0F, number("top_k", 0, -1, 1e9)));
  settings.top_p = number("top_p", 1, 0, 1);
  settings.min_p = number("min_p", 0, 0, 1);
  settings.repetition_penalty = number("repetition_penalty", 1, 1e-3, 1e3);
  // An encoder-decoder's max_length counts its start token, but not the source.
  const double usual_tokens =
      spec.has_encoder() ? number("max_length", kUsualAnswerTokens + 1, 2, 1e9) - 1 : 0;
  settings.max_tokens = static_cast<int64_t>(number("max_new_tokens", usual_tokens, 0, 1e9));
  settings.stop_tokens =
      config["eos_token_id"] ? ParseTokenIds(config["eos_token_id"]) : spec.end_tokens;
  for (const int32_t token : ParseTokenIds(config["suppress_tokens"])) {
    settings.biases.push_back({token, -INFINITY});
  }
  // Ids that the model cannot produce need neither stopping at nor suppressing.
  std::erase_if(settings.stop_tokens, [&](int32_t token) { return token >= spec.vocabulary; });
  std::erase_if(settings.biases, [&](const LogitBias& b) { return b.token >= spec.vocabulary; });
  return settings;
}

void SamplingSettings::CheckCounts(int64_t biases, int64_t stop_tokens, int64_t stop_strings) {
  CheckRange("the number of logit biases", static_cast<double>(biases), 0, kMaxListedTokens);
  CheckRange("the number of stop tokens", static_cast<double>(stop_tokens), 0, kMaxListedTokens);
  CheckRange("the number of stop strings", static_cast<double>(stop_strings), 0, kMaxStopStrings);
}

void SamplingSettings::Check(const ModelSpec& spec) const {
  CheckRange("temperature", temperature, 0, 1e6);
  CheckRange("top_p", top_p, 0, 1);
  CheckRange("min_p", min_p, 0, 1);
  CheckRange("repetition_penalty", repetition_penalty, 1e-3, 1e3);
  CheckRange("presence_penalty", presence_penalty, -1e6, 1e6);
  CheckRange("frequency_penalty", frequency_penalty, -1e6, 1e6);
  for (const LogitBias& entry : biases) {
    spec.CheckToken(entry.token);
    CheckRange("a logit bias", entry.bias, -HUGE_VAL, 1e30);
  }
  for (const int32_t token : stop_tokens) spec.CheckToken(token);
  for (const std::string& stop : stop_strings) {
    CheckRange("a stop string's length", static_cast<double>(stop.size()), 1, kMaxStopBytes);
  }
}

void FindBest(std::span<const float> scores, int64_t count, std::vector<Candidate>& best) {
  // A heap with the worst of the best on top; most scores lose to it in one comparison.
  count = std::min(count, std::ssize(scores));
  best.clear();
  if (count == 0) return;
  int32_t token = 0;
  for (; token < count; ++token) best.push_back({token, scores[token]});
  std::ranges::make_heap(best, kBetter);
  for (float bar = best[0].score; token < std::ssize(scores); ++token) {
    if (scores[token] <= bar) continue;
    std::ranges::pop_heap(best, kBetter);
    best.back() = {token, scores[token]};
    std::ranges::push_heap(best, kBetter);
    bar = best[0].score;
  }
  std::ranges::sort_heap(best, kBetter);
}

float LogSumExp(std::span<const float> logits) {
  const float highest = cpu::Highest(logits);
  return highest + std::log(cpu::Exponentiate(logits, highest, 1, nullptr));
}

Sampler::Sampler(SamplingSettings settings)
    : settings_(std::move(settings)),
      draws_{settings_.seed ? *settings_.seed : std::random_device()()},
      random_(draws_.seed) {}

void Sampler::Resume(Draws draws) {
  draws_ = draws;
  random_.seed(draws.seed);
  random_.discard(draws.made);
}

std::span<const float> Sampler::Adjust(std::span<const float> logits,
                                       std::span<const int32_t> history, int64_t generated) {
  const SamplingSettings& s = settings_;
  if (s.biases.empty() && s.repetition_penalty == 1 && s.presence_penalty == 0 &&
      s.frequency_penalty == 0) {
    return logits;
  }
  scores_.assign(logits.begin(), logits.end());
  for (const LogitBias& entry : s.biases) scores_[entry.token] += entry.bias;

  seen_.assign(logits.size(), 0);
  for (const int32_t token : history) {
    if (std::exchange(seen_[token], 1) == 1) continue;
    float& score = scores_[token];
    score = score < 0 ? score * s.repetition_penalty : score / s.repetition_penalty;
  }
  for (const int32_t token : history.last(generated)) {
    if (std::exchange(seen_[token], 2) == 1) scores_[token] -= s.presence_penalty;
    scores_[token] -= s.frequency_penalty;
  }
  return scores_;
}

// Fills `candidates_` with the top k, each weighted by its probability relative to the best.
void Sampler::Weigh(std::span<const float> scores, float highest) {
  const float sharpness = std::min(1 / settings_.temperature, 1e30F);
  if (settings_.top_k > 0 && settings_.top_k < std::ssize(scores)) {
    FindBest(scores, settings_.top_k, candidates_);
    for (Candidate& c : candidates_) c.score = std::exp((c.score - highest) * sharpness);
    return;
  }
  scores_.resize(scores.size());
  cpu::Exponentiate(scores, highest, sharpness, scores_.data());
  candidates_.resize(scores.size());
  for (int32_t token = 0; token < std::ssize(scores); ++token) {
    candidates_[token] = {token, scores_[token]};
  }
}

// Keeps the fewest best candidates that reach top_p, by halving rather than sorting.
void Sampler::KeepNucleus() {
  const double total = SumOfScores(candidates_);
  // Together these weigh less than what the nucleus leaves out.
  const double negligible = (1 - settings_.top_p) * total / static_cast<double>(candidates_.size());
  std::erase_if(candidates_,
                [&](const Candidate& c) { return c.score < negligible && c.score < 1; });

  double missing = settings_.top_p * total;
  auto kept = candidates_.begin();
  auto end = candidates_.end();
  while (end - kept > 1) {
    const auto middle = kept + (end - kept) / 2;
    std::nth_element(kept, middle, end, kBetter);
    const double better_half = SumOfScores({kept, middle});
    if (better_half >= missing) {
      end = middle;
    } else {
      missing -= better_half;
      kept = middle;
    }
  }
  candidates_.erase(end, candidates_.end());
}

int32_t Sampler::Sample(std::span<const float> logits, std::span<const int32_t> history,
                        int64_t generated, Constraint* constraint) {
  std::span<const float> scores = Adjust(logits, history, generated);
  if (constraint != nullptr) {
    if (scores.data() != scores_.data()) scores_.assign(scores.begin(), scores.end());
    constraint->Mask(scores_);
    scores = scores_;
  }
  const float highest = cpu::Highest(scores);
  if (!std::isfinite(highest)) {
    Fail(Code::kInvalidArgument, "the logit biases and penalties leave no token to choose{}",
         constraint != nullptr ? " that the schema allows" : "");
  }
  if (settings_.temperature == 0) {
    return static_cast<int32_t>(std::ranges::find(scores, highest) - scores.begin());
  }

  Weigh(scores, highest);
  if (settings_.top_p < 1) KeepNucleus();
  std::erase_if(candidates_,
                [&](const Candidate& c) { return c.score == 0 || c.score < settings_.min_p; });

  ++draws_.made;
  // Not a std distribution: those differ between standard libraries.
  double left = std::ldexp(static_cast<double>(random_() >> 11), -53) * SumOfScores(candidates_);
  for (const Candidate& candidate : candidates_) {
    left -= candidate.score;
    if (left < 0) return candidate.token;
  }
  return candidates_.back().token;
}

}  // namespace mx
