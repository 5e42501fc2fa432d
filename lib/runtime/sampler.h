#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "base/json.h"
#include "model/spec.h"
#include "schema/constraint.h"

namespace mx {

struct LogitBias {
  int32_t token = 0;
  float bias = 0;
};

// The defaults turn every stage off.
struct SamplingSettings {
  float temperature = 0;  // zero is greedy
  int64_t top_k = 0;
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  std::vector<LogitBias> biases;
  std::optional<uint64_t> seed;

  int64_t max_tokens = 0;
  std::vector<int32_t> stop_tokens;
  std::vector<std::string> stop_strings;
  std::string json_schema;
  // Session::SetSampling compiles it.
  std::shared_ptr<const Schema> schema;

  static SamplingSettings FromGenerationConfig(const Json& config, const ModelSpec& spec);
  // For before the lists are copied.
  static void CheckCounts(int64_t biases, int64_t stop_tokens, int64_t stop_strings);
  void Check(const ModelSpec& spec) const;
};

struct Candidate {
  int32_t token = 0;
  float score = 0;
};

// The `count` highest scores, best first, with ties going to the lower id.
void FindBest(std::span<const float> scores, int64_t count, std::vector<Candidate>& best);

// What to subtract from logits to get log-probabilities.
float LogSumExp(std::span<const float> logits);

// Applies bias, penalties, a constraint, temperature, top-k, top-p and min-p, in that order, and
// draws a token.
class Sampler {
 public:
  // All that the next draws depend on.
  struct Draws {
    uint64_t seed = 0;
    uint64_t made = 0;
  };

  explicit Sampler(SamplingSettings settings);

  const SamplingSettings& settings() const { return settings_; }
  Draws draws() const { return draws_; }
  void Resume(Draws draws);

  // The last `generated` tokens of `history` are the answer so far.
  int32_t Sample(std::span<const float> logits, std::span<const int32_t> history, int64_t generated,
                 Constraint* constraint = nullptr);

 private:
  std::span<const float> Adjust(std::span<const float> logits, std::span<const int32_t> history,
                                int64_t generated);
  void Weigh(std::span<const float> scores, float highest);
  void KeepNucleus();

  SamplingSettings settings_;
  Draws draws_;
  std::mt19937_64 random_;
  std::vector<float> scores_;
  std::vector<uint8_t> seen_;
  std::vector<Candidate> candidates_;
};

}  // namespace mx
