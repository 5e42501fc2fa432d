#pragma once

#include <cstdint>
#include <vector>

#include "backends/backend.h"
#include "base/json.h"
#include "checkpoint/conversions.h"
#include "model/distance_bias.h"
#include "model/families.h"
#include "moe/capacity.h"
#include "moe/routing_record.h"

namespace mx {

// DeepSeek's attention: each head's keys and values are projections of one cached latent. Queries
// are projected into that space instead, and outputs out of it.
struct LatentHeads {
  // Of the queries' own bottleneck, if they have one.
  int64_t query_rank = 0;
  // The part of a head's query that is not rotated.
  int64_t plain_size = 0;
  int64_t value_size = 0;
  // Of the rotated part's scores, beside the rest.
  float turned_scale = 1;
};

// A model's maths and sizes, whatever family and config generation they came from.
struct ModelSpec {
  const Family* family = nullptr;
  int64_t encoder_layers = 0;
  int64_t hidden_size = 0;
  // Of an expert or, in a dense model, of a layer.
  int64_t ffn_size = 0;
  int64_t dense_ffn_size = 0;
  // Of the block that every token takes beside its experts, if there is one.
  int64_t shared_ffn_size = 0;
  int64_t vocabulary = 0;
  int64_t context_length = 0;
  Activation activation = Activation::kGatedSilu;
  // Its `layers` are the decoder's.
  AttentionShape attention;
  // Each layer's, where they differ. No page can then be dropped, so `attention` has none.
  std::vector<int64_t> windows;
  LatentHeads latent;
  bool has_qkv_bias = false;
  bool has_output_bias = false;
  // Queries, keys and values are clamped to it, if it is set.
  float qkv_limit = 0;
  // Of the rows in the checkpoint.
  Pairing pairing = Pairing::kHalves;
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
  // Layers after the last that predict further tokens, which mx leaves out.
  int64_t extra_layers = 0;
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
  bool has_latent() const { return attention.latent_size > 0; }
  int64_t turned_size() const { return 2 * std::ssize(rope_frequencies); }
  // What the query projection gives for a head, and what the output projection takes.
  int64_t query_size() const {
    return has_latent() ? latent.plain_size + turned_size() : attention.head_size;
  }
  int64_t output_size() const { return has_latent() ? latent.value_size : attention.head_size; }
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
