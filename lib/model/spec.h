#pragma once

#include <cstdint>
#include <vector>

#include "backends/backend.h"
#include "base/json.h"
#include "model/families.h"
#include "moe/routing_record.h"

namespace mx {

// A model's maths and sizes, whatever family and config generation they came from.
struct ModelSpec {
  const Family* family = nullptr;
  int64_t layers = 0;
  int64_t hidden_size = 0;
  int64_t ffn_size = 0;
  int64_t vocabulary = 0;
  int64_t context_length = 0;
  AttentionShape attention;
  std::vector<float> rope_frequencies;
  // All zero for a dense model.
  MoeShape moe;
  float norm_epsilon = 0;
  float embedding_scale = 1;
  float residual_scale = 1;
  float logit_scale = 1;
  bool ties_head = false;
  std::vector<int32_t> end_tokens;

  bool sparse() const { return moe.experts > 0; }
  // Fails unless the id is in the vocabulary.
  void CheckToken(int32_t id) const;
};

// Refuses any setting that changes the maths in a way that mx does not implement.
ModelSpec ParseSpec(const Json& config);

// One id or a list of them, as configs give `eos_token_id`.
std::vector<int32_t> ParseTokenIds(const Json& ids);

}  // namespace mx
