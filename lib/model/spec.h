#pragma once

#include <cstdint>
#include <vector>

#include "backends/backend.h"
#include "base/json.h"
#include "model/distance_bias.h"
#include "model/families.h"
#include "moe/capacity.h"
#include "moe/routing_record.h"

namespace mx {

// A model's maths and sizes, whatever family and config generation they came from.
struct ModelSpec {
  const Family* family = nullptr;
  int64_t encoder_layers = 0;
  int64_t hidden_size = 0;
  int64_t ffn_size = 0;
  int64_t vocabulary = 0;
  int64_t context_length = 0;
  Activation activation = Activation::kGatedSilu;
  // Its `layers` are the decoder's.
  AttentionShape attention;
  // Positions come in through one of these two.
  std::vector<float> rope_frequencies;
  DistanceBuckets buckets;
  // What the frequencies came from, before any scaling.
  float rope_base = 0;
  // All zero for a dense model.
  MoeShape moe;
  // Those of its layers that are sparse only if the checkpoint has their routers.
  std::vector<int32_t> doubtful_sparse_layers;
  bool has_router_bias = false;
  // Of the encoder's experts, for each source; with no encoder, for each pass.
  Capacity capacity;
  float norm_epsilon = 0;
  float embedding_scale = 1;
  float residual_scale = 1;
  float logit_scale = 1;
  bool ties_head = false;
  // Whether an encoder and its decoder use their own tables, where those are saved.
  bool stacks_own_embeddings = false;
  std::vector<int32_t> end_tokens;
  int32_t decoder_start = 0;

  int64_t layers() const { return encoder_layers + attention.layers; }
  bool has_encoder() const { return encoder_layers > 0; }
  // Fails unless the id is in the vocabulary.
  void CheckToken(int32_t id) const;
};

// Refuses any setting that changes the maths in a way that mx does not implement.
ModelSpec ParseSpec(const Json& config);

// For each pair of a head's values, before any scaling.
std::vector<float> PlainFrequencies(float rope_base, int64_t head_size);

// One id or a list of them, as configs give `eos_token_id`.
std::vector<int32_t> ParseTokenIds(const Json& ids);

}  // namespace mx
