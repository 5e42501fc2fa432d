#include <algorithm>
#include <cmath>
#include <format>
#include <string>

#include "base/error.h"
#include "model/config.h"

namespace mx {
namespace {

void RefuseOtherMaths(const Settings& settings) {
  const std::string activation = settings["hidden_act"].StringOr("silu");
  if (activation != "silu" && activation != "swish") settings["hidden_act"].RejectAsUnsupported();
  for (const char* key : {"attention_bias", "mlp_bias", "rope_interleaved"}) {
    if (!settings.Knows(key) && settings[key].BoolOr(false)) settings[key].RejectAsUnsupported();
  }
  if (!settings["is_causal"].BoolOr(true)) settings["is_causal"].RejectAsUnsupported();
  for (const auto& [key, only] :
       {std::pair("swiglu_limit", kSwigluLimit), {"swiglu_alpha", kSwigluSharpness}}) {
    if (settings[key] && Positive(settings[key]) != only) settings[key].RejectAsUnsupported();
  }
}

float ScaleOr1(const Json& scale) { return scale ? Positive(scale) : 1; }

void CheckPairs(int64_t size, const Json& source) {
  if (size % 2 != 0 || size < 2 || size > kMaxHeadSize) {
    source.Reject(std::format("an even number up to {}", kMaxHeadSize));
  }
}

// These return how many of a head's numbers are rotated.
int64_t ParseHeads(const Settings& settings, ModelSpec& spec) {
  AttentionShape& shape = spec.attention;
  const Json heads = settings["num_attention_heads"];
  shape.kv_heads = settings["num_key_value_heads"].Or(heads).Integer(1, kMaxHeads);
  if (shape.heads % shape.kv_heads != 0)
    heads.Reject(std::format("a multiple of {}", shape.kv_heads));

  const Json head_size = settings["head_dim"];
  shape.head_size = head_size ? head_size.Integer(2, kMaxHeadSize) : spec.hidden_size / shape.heads;
  CheckPairs(shape.head_size, head_size);
  return shape.head_size;
}

int64_t ParseLatentHeads(const Settings& settings, ModelSpec& spec) {
  // Each head has matrices of its own.
  constexpr int64_t kMaxLatentHeadsInAll = 1 << 17;
  settings["num_attention_heads"].Integer(1, kMaxLatentHeadsInAll / spec.attention.layers);
  const int64_t turned = settings["qk_rope_head_dim"].Integer(2, kMaxHeadSize - 1);
  CheckPairs(turned, settings["qk_rope_head_dim"]);
  spec.attention.kv_heads = 1;
  spec.attention.latent_size = settings["kv_lora_rank"].Integer(1, kMaxHeadSize - turned);
  spec.attention.head_size = spec.attention.latent_size + turned;
  const Json query_rank = settings["q_lora_rank"];
  spec.latent = {query_rank ? query_rank.Integer(0, kMaxWidth) : 0,
                 settings["qk_nope_head_dim"].Integer(1, kMaxHeadSize),
                 settings["v_head_dim"].Integer(1, kMaxHeadSize)};
  if (settings["rope_interleave"].BoolOr(false)) spec.pairing = Pairing::kNeighbours;
  return turned;
}

void ParseWindows(const Settings& settings, ModelSpec& spec) {
  const Json size = settings.IfKnown("sliding_window");
  const bool on = size && settings.IfKnown("use_sliding_window").BoolOr(true);
  const int64_t window = on ? size.Integer(1, INT32_MAX) : 0;
  const bool alternates = spec.family->traits.alternates_windows;
  const Json types = settings["layer_types"];
  const double windowed_layers = settings.IfKnown("max_window_layers").NumberOr(kMaxLayers);
  for (int64_t layer = 0; layer < spec.attention.layers; ++layer) {
    bool slides =
        on && (!alternates || (layer % 2 == 0 && static_cast<double>(layer) < windowed_layers));
    if (types && (alternates || layer < types.Size())) {
      const Json type = types.Item(layer);
      if (on && alternates) slides = type.String() == "sliding_attention";
      if (type.String() != (slides ? "sliding_attention" : "full_attention"))
        type.RejectAsUnsupported();
    }
    spec.windows.push_back(slides ? window : 0);
  }
  if (std::ranges::count(spec.windows, spec.windows[0]) < spec.attention.layers) return;
  spec.attention.window = spec.windows[0];
  spec.windows.clear();
}

void ParseAttention(const Settings& settings, ModelSpec& spec) {
  AttentionShape& shape = spec.attention;
  shape.layers = settings["num_hidden_layers"].Integer(1, kMaxLayers);
  shape.heads = settings["num_attention_heads"].Integer(1, kMaxHeads);
  const int64_t turned = settings.Knows("kv_lora_rank") ? ParseLatentHeads(settings, spec)
                                                        : ParseHeads(settings, spec);
  const Json scale = settings.IfKnown("attention_multiplier");
  shape.scale =
      scale ? Positive(scale) : 1 / std::sqrt(static_cast<float>(spec.latent.plain_size + turned));
  ParseRope(settings, turned, spec);
  ParseWindows(settings, spec);

  if (const Json cap = settings.IfKnown("attn_logit_softcapping")) shape.score_cap = Positive(cap);
  if (const Json limit = settings.IfKnown("clip_qkv")) spec.qkv_limit = Positive(limit);
  spec.has_output_bias = settings.IfKnown("attention_bias").BoolOr(false);
  spec.has_qkv_bias = settings.IfKnown("qkv_bias").BoolOr(spec.has_output_bias);
}

}  // namespace

void ParseLlamaConfig(const Settings& settings, ModelSpec& spec) {
  RefuseOtherMaths(settings);
  spec.activation = spec.family->traits.activation;
  spec.hidden_size = settings["hidden_size"].Integer(1, kMaxWidth);
  spec.ffn_size = spec.dense_ffn_size = settings["intermediate_size"].Integer(1, kMaxWidth);
  spec.context_length = settings["max_position_embeddings"].Integer(1, kMaxContext);
  ParseAttention(settings, spec);
  if (!spec.family->router_names.empty()) ParseExperts(settings, spec);
  if (const Json extra = settings.IfKnown("num_nextn_predict_layers"))
    spec.extra_layers = extra.Integer(0, kMaxLayers);
  spec.norm_epsilon = Positive(settings["rms_norm_eps"]);
  spec.embedding_scale = ScaleOr1(settings.IfKnown("embedding_multiplier"));
  spec.residual_scale = ScaleOr1(settings.IfKnown("residual_multiplier"));
  spec.logit_scale = ScaleOr1(settings.IfKnown("output_multiplier")) /
                     ScaleOr1(settings.IfKnown("logits_scaling"));
  spec.ties_head = settings["tie_word_embeddings"].BoolOr(false);
}

}  // namespace mx
