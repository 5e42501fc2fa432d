#pragma once

#include <span>
#include <string_view>

#include "backends/types.h"
#include "base/json.h"
#include "checkpoint/conversions.h"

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
  enum Form : uint8_t {
    kUsual,
    // Each stack is one matrix, and down is transposed.
    kFlat,
    // Gate and up take turns. Unless they are blocks, the stacks are transposed.
    kAlternating
  } form = kUsual;
};

struct AttentionNames {
  std::string_view norm;
  // With "{}" for q, k, v or o.
  std::string_view projection;
  // If it does not follow that pattern.
  std::string_view output = {};
  // The rest is for families that have them.
  std::string_view fused = {};
  std::string_view head_norm = {};
  std::string_view post_norm = {};
  // A whole name.
  std::string_view sinks = {};
  // For latent attention. "{}" is q or kv, or in the last, k and v where those are apart.
  std::string_view query_down = {};
  std::string_view key_down = {};
  std::string_view latent_norm = {};
  std::string_view latent_up = {};
  bool splits_latent_up = false;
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
  // For families that have them.
  std::string_view ffn_post_norm = {};
  std::string_view shared_gate = {};
  // A whole name.
  std::string_view choice_bias = {};
};

// The maths that a family always has, and that no key of its config tells of.
struct Traits {
  Activation activation = Activation::kGatedSilu;
  // What a norm of queries and keys covers.
  enum HeadNorm : uint8_t { kNone, kEachHead, kAllHeads } head_norm = kNone;
  // LayerNorm without a bias, in place of RMSNorm.
  bool centers_norms = false;
  // A branch is normed before it is added, as well as at its start.
  bool has_post_norms = false;
  bool fuses_qkv = false;
  bool has_sinks = false;
  // Unless `layer_types` says otherwise, only even layers have the window.
  bool alternates_windows = false;
  bool has_router_bias = false;
  bool gates_shared_expert = false;
};

struct GgufForm {
  std::string_view architecture;
  // JSON: config keys that the architecture implies, if the file has no key for them.
  std::string_view implied = "{}";
  Pairing pairing = Pairing::kHalves;
  std::string_view ffn_norm = "ffn_norm";
};

// All that sets a model family apart.
struct Family {
  const char* model_type;
  void (*parse_config)(const Settings&, ModelSpec&);
  // JSON: what transformers assumes for keys that a config leaves out. A key that only some
  // families have is read only for those that list it here.
  std::string_view config_defaults;
  // JSON: where its config has what other families call by each key. "a.b" is b within a.
  std::string_view config_aliases = "{}";
  Traits traits = {};
  GgufForm gguf;
  const StackNames* encoder = nullptr;
  StackNames decoder;
  // The embedding that both stacks use, where there are two.
  std::string_view shared_embedding = {};
  // The spellings that checkpoints use. A family with no router is dense.
  std::span<const std::string_view> router_names = {};
  std::span<const FeedForwardNames> expert_names = {};
  std::span<const FeedForwardNames> dense_names = {};
  std::span<const FeedForwardNames> shared_names = {};
  std::string_view head = "lm_head";
};

std::span<const Family> Families();

// Fails if the config's model_type is not in the table.
const Family& FindFamily(const Json& config);

}  // namespace mx
