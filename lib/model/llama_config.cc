#include <cmath>
#include <numbers>
#include <numeric>
#include <string>

#include "base/error.h"
#include "model/config.h"

namespace mx {
namespace {

constexpr int64_t kMaxExpertsPerToken = 64;
constexpr int64_t kMaxContext = 1 << 24;

void RefuseOtherMaths(const Settings& settings) {
  const std::string activation = settings["hidden_act"].StringOr("silu");
  if (activation != "silu" && activation != "swish") settings["hidden_act"].RejectAsUnsupported();
  for (const char* key : {"attention_bias", "mlp_bias", "rope_interleaved"}) {
    if (settings[key].BoolOr(false)) settings[key].RejectAsUnsupported();
  }
  if (!settings["is_causal"].BoolOr(true)) settings["is_causal"].RejectAsUnsupported();
}

AttentionShape ParseAttention(const Settings& settings, const ModelSpec& spec) {
  AttentionShape shape;
  shape.layers = settings["num_hidden_layers"].Integer(1, kMaxLayers);
  const Json heads = settings["num_attention_heads"];
  const Json kv_heads = settings["num_key_value_heads"].Or(heads);
  shape.heads = heads.Integer(1, kMaxHeads);
  shape.kv_heads = kv_heads.Integer(1, kMaxHeads);
  if (shape.heads % shape.kv_heads != 0) heads.Reject(Concat("a multiple of ", shape.kv_heads));

  const Json head_size = settings["head_dim"];
  shape.head_size = head_size ? head_size.Integer(2, kMaxHeadSize) : spec.hidden_size / shape.heads;
  if (shape.head_size % 2 != 0 || shape.head_size < 2 || shape.head_size > kMaxHeadSize) {
    head_size.Reject(Concat("an even number up to ", kMaxHeadSize));
  }

  if (spec.family->reads_sliding_window && settings["sliding_window"]) {
    shape.window = settings["sliding_window"].Integer(1, INT32_MAX);
  }
  settings["layer_types"].ForEachItem([&](const Json& type) {
    if (type.String() != (shape.window > 0 ? "sliding_attention" : "full_attention")) {
      type.RejectAsUnsupported();
    }
  });
  shape.scale = spec.family->reads_multipliers ? Positive(settings["attention_multiplier"])
                                               : 1 / std::sqrt(static_cast<float>(shape.head_size));
  return shape;
}

// Llama 3 slows the long wavelengths by `factor`, keeps the short ones, and blends in between.
float Llama3Frequency(float frequency, const Json& rope) {
  const float low = Positive(rope["low_freq_factor"]);
  const float high = Positive(rope["high_freq_factor"]);
  const float slowed = frequency / Positive(rope["factor"]);
  const float turns = Positive(rope["original_max_position_embeddings"]) * frequency /
                      (2 * std::numbers::pi_v<float>);
  if (turns <= low) return slowed;
  return turns >= high ? frequency : std::lerp(slowed, frequency, (turns - low) / (high - low));
}

void ParseRope(const Settings& settings, ModelSpec& spec) {
  const Json scaling = settings["rope_scaling"];
  const Json rope = scaling.Size() > 0 ? scaling : settings["rope_parameters"];
  const Json fraction = rope["partial_rotary_factor"].Or(settings["partial_rotary_factor"]);
  if (fraction.NumberOr(1) != 1) fraction.RejectAsUnsupported();
  if (rope["full_attention"] || rope["sliding_attention"]) rope.RejectAsUnsupported();
  const Json kind = rope["rope_type"].Or(rope["type"]);
  const std::string name = kind.StringOr("default");
  if (name != "default" && name != "linear" && name != "llama3") kind.RejectAsUnsupported();

  spec.rope_base = Positive(rope["rope_theta"].Or(settings["rope_theta"]));
  spec.rope_frequencies = PlainFrequencies(spec.rope_base, spec.attention.head_size);
  for (float& frequency : spec.rope_frequencies) {
    if (name == "linear") frequency /= Positive(rope["factor"]);
    if (name == "llama3") frequency = Llama3Frequency(frequency, rope);
  }
}

MoeShape ParseMoe(const Settings& settings, int64_t layers) {
  MoeShape moe;
  moe.layers.numbers.resize(layers);
  std::iota(moe.layers.numbers.begin(), moe.layers.numbers.end(), 0);
  moe.experts = ParseExpertCount(settings["num_experts"].Or(settings["num_local_experts"]), layers);
  moe.experts_per_token =
      settings["num_experts_per_tok"].Integer(1, std::min(moe.experts, kMaxExpertsPerToken));
  return moe;
}

}  // namespace

std::vector<float> PlainFrequencies(float rope_base, int64_t head_size) {
  std::vector<float> frequencies;
  for (int64_t i = 0; i < head_size; i += 2) {
    frequencies.push_back(
        1 / std::pow(rope_base, static_cast<float>(i) / static_cast<float>(head_size)));
  }
  return frequencies;
}

void ParseLlamaConfig(const Settings& settings, ModelSpec& spec) {
  RefuseOtherMaths(settings);
  spec.hidden_size = settings["hidden_size"].Integer(1, kMaxWidth);
  spec.ffn_size = settings["intermediate_size"].Integer(1, kMaxWidth);
  spec.context_length = settings["max_position_embeddings"].Integer(1, kMaxContext);
  spec.attention = ParseAttention(settings, spec);
  ParseRope(settings, spec);
  if (!spec.family->router_names.empty()) spec.moe = ParseMoe(settings, spec.layers());
  spec.norm_epsilon = Positive(settings["rms_norm_eps"]);
  if (spec.family->reads_multipliers) {
    spec.embedding_scale = Positive(settings["embedding_multiplier"]);
    spec.residual_scale = Positive(settings["residual_multiplier"]);
    spec.logit_scale = 1 / Positive(settings["logits_scaling"]);
  }
  spec.ties_head = settings["tie_word_embeddings"].BoolOr(false);
}

}  // namespace mx
