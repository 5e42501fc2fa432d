#pragma once

#include <span>
#include <string_view>

#include "base/json.h"

namespace mx {

class Settings;
struct ModelSpec;

// One way of naming a layer's feed-forward tensors. Where they have "{}" for the expert's number,
// each expert has its own; otherwise a layer's experts are stacked in one. Where `up` is empty, it
// follows `gate` in each expert. Where `gate` is empty, the block has none.
struct FeedForwardNames {
  std::string_view gate;
  std::string_view up;
  std::string_view down;
};

struct AttentionNames {
  std::string_view norm;
  // With "{}" for q, k, v or o.
  std::string_view projection;
  // If it does not follow that pattern.
  std::string_view output = {};
};

// What a stack calls its tensors, less ".weight". Those of a layer follow `layer`.
struct StackNames {
  std::string_view embedding;
  std::string_view final_norm;
  std::string_view bucket_bias = {};
  std::string_view layer;
  AttentionNames self_attention;
  AttentionNames cross_attention = {};
  std::string_view ffn_norm;
  // Comes before the names of the router and the feed-forward tensors.
  std::string_view ffn = {};
};

// All that sets a model family apart.
struct Family {
  const char* model_type;
  void (*parse_config)(const Settings&, ModelSpec&);
  // JSON: what transformers assumes for keys that a config leaves out.
  std::string_view config_defaults;
  bool reads_sliding_window = false;
  bool reads_multipliers = false;
  const StackNames* encoder = nullptr;
  const StackNames* decoder = nullptr;
  // The embedding that both stacks use, where there are two.
  std::string_view shared_embedding = {};
  // The spellings that checkpoints use. A family with no router is dense.
  std::span<const std::string_view> router_names = {};
  std::span<const FeedForwardNames> expert_names = {};
  std::span<const FeedForwardNames> dense_names = {};
  std::string_view head = "lm_head";
};

// Fails if the config's model_type is not in the table.
const Family& FindFamily(const Json& config);

}  // namespace mx
