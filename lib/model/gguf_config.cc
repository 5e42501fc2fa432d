#include "model/gguf_config.h"

#include <algorithm>
#include <format>
#include <set>
#include <string>

#include <boost/json/value.hpp>

#include "base/error.h"
#include "model/config.h"

namespace mx {
namespace {

// GGUF has no keys for some of what a config can say, so config.json may travel as text.
constexpr std::string_view kConfigKey = "mx.config";

constexpr std::array kEndTokenKeys = {"tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id",
                                      "tokenizer.ggml.eom_token_id"};

// A key that follows the architecture's name.
struct GgufKey {
  std::string_view name;
  // In each kind of config.json; null where the key does not apply.
  const char* for_decoder;
  const char* for_t5;
  // The last is for keys that only some families know.
  enum Need : uint8_t { kRequired, kOptional, kIfKnown } need;
  // Counts are unsigned, which makes them GGUF's 32-bit integers.
  JsonValue (*value)(const ModelSpec&);
};

JsonValue Unsigned(int64_t count) { return static_cast<uint32_t>(count); }

void Overwrite(const JsonObject& members, JsonObject& object) {
  for (const auto& [key, value] : members) object[key] = value;
}

constexpr GgufKey kGgufKeys[] = {
    {"block_count", "num_hidden_layers", "num_layers", GgufKey::kRequired,
     [](const ModelSpec& s) { return Unsigned(s.has_encoder() ? s.encoder_layers : s.layers()); }},
    {"decoder_block_count", nullptr, "num_decoder_layers", GgufKey::kOptional,
     [](const ModelSpec& s) { return Unsigned(s.attention.layers); }},
    {"context_length", "max_position_embeddings", "n_positions", GgufKey::kRequired,
     [](const ModelSpec& s) { return Unsigned(s.context_length); }},
    {"embedding_length", "hidden_size", "d_model", GgufKey::kRequired,
     [](const ModelSpec& s) { return Unsigned(s.hidden_size); }},
    {"feed_forward_length", "intermediate_size", "d_ff", GgufKey::kRequired,
     [](const ModelSpec& s) { return Unsigned(s.dense_ffn_size); }},
    {"vocab_size", "vocab_size", "vocab_size", GgufKey::kOptional,
     [](const ModelSpec& s) { return Unsigned(s.vocabulary); }},
    {"expert_count", "num_local_experts", "num_experts", GgufKey::kOptional,
     [](const ModelSpec& s) { return Unsigned(s.moe.experts); }},
    {"expert_used_count", "num_experts_per_tok", nullptr, GgufKey::kOptional,
     [](const ModelSpec& s) { return Unsigned(s.moe.experts_per_token); }},
    {"attention.head_count", "num_attention_heads", "num_heads", GgufKey::kRequired,
     [](const ModelSpec& s) { return Unsigned(s.attention.heads); }},
    {"attention.head_count_kv", "num_key_value_heads", nullptr, GgufKey::kOptional,
     [](const ModelSpec& s) { return Unsigned(s.attention.kv_heads); }},
    {"attention.key_length", "head_dim", "d_kv", GgufKey::kOptional,
     [](const ModelSpec& s) { return Unsigned(s.attention.head_size); }},
    {"attention.value_length", "head_dim", "d_kv", GgufKey::kOptional,
     [](const ModelSpec& s) { return Unsigned(s.attention.value_size()); }},
    {"attention.sliding_window", "sliding_window", nullptr, GgufKey::kOptional,
     [](const ModelSpec& s) {
       return Unsigned(s.windows.empty() ? s.attention.window : std::ranges::max(s.windows));
     }},
    {"attention.layer_norm_rms_epsilon", "rms_norm_eps", "layer_norm_epsilon", GgufKey::kOptional,
     [](const ModelSpec& s) { return JsonValue(s.norm_epsilon); }},
    {"attention.relative_buckets_count", nullptr, "relative_attention_num_buckets",
     GgufKey::kRequired, [](const ModelSpec& s) { return Unsigned(s.buckets.count); }},
    {"rope.freq_base", "rope_theta", nullptr, GgufKey::kOptional,
     [](const ModelSpec& s) { return JsonValue(s.rope_base); }},
    {"rope.dimension_count", "head_dim", nullptr, GgufKey::kOptional,
     [](const ModelSpec& s) { return Unsigned(s.turned_size()); }},
    {"attention.layer_norm_epsilon", "rms_norm_eps", nullptr, GgufKey::kOptional,
     [](const ModelSpec& s) {
       return JsonValue(s.family->traits.centers_norms ? s.norm_epsilon : 0);
     }},
    {"expert_feed_forward_length", "moe_intermediate_size", nullptr, GgufKey::kOptional,
     [](const ModelSpec& s) { return Unsigned(s.moe.experts > 0 ? s.ffn_size : 0); }},
    {"attention.scale", "attention_multiplier", nullptr, GgufKey::kIfKnown,
     [](const ModelSpec& s) { return JsonValue(s.attention.scale); }},
    {"attention.output_scale", "attention_multiplier", nullptr, GgufKey::kIfKnown,
     [](const ModelSpec& s) {
       return JsonValue(s.attention.score_cap > 0 ? s.attention.scale : 0);
     }},
    {"embedding_scale", "embedding_multiplier", nullptr, GgufKey::kIfKnown,
     [](const ModelSpec& s) { return JsonValue(s.embedding_scale); }},
    {"residual_scale", "residual_multiplier", nullptr, GgufKey::kIfKnown,
     [](const ModelSpec& s) { return JsonValue(s.residual_scale); }},
    {"logit_scale", "logits_scaling", nullptr, GgufKey::kIfKnown,
     [](const ModelSpec& s) { return JsonValue(1 / s.logit_scale); }},
    {"logit_scale", "output_multiplier", nullptr, GgufKey::kIfKnown,
     [](const ModelSpec& s) { return JsonValue(s.logit_scale); }},
    {"attn_logit_softcapping", "attn_logit_softcapping", nullptr, GgufKey::kIfKnown,
     [](const ModelSpec& s) { return JsonValue(s.attention.score_cap); }},
    {"attention.clamp_kqv", "clip_qkv", nullptr, GgufKey::kIfKnown,
     [](const ModelSpec& s) { return JsonValue(s.qkv_limit); }},
    {"leading_dense_block_count", "first_k_dense_replace", nullptr, GgufKey::kIfKnown,
     [](const ModelSpec& s) {
       return Unsigned(s.moe.experts > 0 ? s.moe.layers.numbers[0] : s.layers());
     }},
    {"expert_shared_count", "n_shared_experts", nullptr, GgufKey::kIfKnown,
     [](const ModelSpec& s) { return Unsigned(s.shared_ffn_size / s.ffn_size); }},
    {"expert_shared_feed_forward_length", "shared_expert_intermediate_size", nullptr,
     GgufKey::kIfKnown, [](const ModelSpec& s) { return Unsigned(s.shared_ffn_size); }},
    {"expert_weights_scale", "routed_scaling_factor", nullptr, GgufKey::kIfKnown,
     [](const ModelSpec& s) { return JsonValue(s.moe.scale); }},
    {"expert_group_count", "n_group", nullptr, GgufKey::kIfKnown,
     [](const ModelSpec& s) { return Unsigned(s.moe.rule.groups); }},
    {"expert_group_used_count", "topk_group", nullptr, GgufKey::kIfKnown,
     [](const ModelSpec& s) { return Unsigned(s.moe.rule.kept_groups); }},
    {"attention.q_lora_rank", "q_lora_rank", nullptr, GgufKey::kIfKnown,
     [](const ModelSpec& s) { return Unsigned(s.latent.query_rank); }},
    {"attention.kv_lora_rank", "kv_lora_rank", nullptr, GgufKey::kIfKnown,
     [](const ModelSpec& s) { return Unsigned(s.attention.latent_size); }},
};

// Settings that change the maths without a tensor to give them away, and the values that do not.
constexpr std::pair<std::string_view, double> kRefusedKeys[] = {
    {"attention.max_alibi_bias", 0},      {"attention.temperature_scale", 0},
    {"attention.temperature_length", 0},  {"attention.sliding_window_pattern", 2},
    {"final_logit_softcapping", 0},       {"rope.scaling.attn_factor", 1},
    {"rope.scaling.yarn_attn_factor", 1}, {"rope.scaling.yarn_ext_factor", 1}};

// GGUF's name for each key of YaRN, and that of config.json.
constexpr std::pair<std::string_view, const char*> kYarnKeys[] = {
    {"rope.scaling.yarn_beta_fast", "beta_fast"},
    {"rope.scaling.yarn_beta_slow", "beta_slow"},
    {"rope.scaling.yarn_truncate", "truncate"}};
constexpr int64_t kSigmoidGating = 2;

class GgufSettings {
 public:
  explicit GgufSettings(const Json& metadata)
      : metadata_(metadata), architecture_(metadata["general.architecture"].String()) {
    std::set<std::string_view> known;
    for (const Family& family : Families()) known.insert(family.gguf.architecture);
    if (known.contains(architecture_)) return;
    Fail(Code::kUnsupported, "{} is '{}', an architecture that mx does not know; it runs: {}",
         metadata["general.architecture"].Where(), architecture_, JoinNames(known));
  }

  const std::string& architecture() const { return architecture_; }
  Json operator[](std::string_view key) const {
    return metadata_[std::format("{}.{}", architecture_, key)];
  }

  // Some architectures stand for several families.
  const Family& family() const {
    const auto has = [&](std::string_view key) { return (*this)[key].NumberOr(0) != 0; };
    std::string_view type;
    if (architecture_ == "llama" && !has("expert_count")) {
      type = has("attention.sliding_window") ? "mistral" : "llama";
    }
    if (architecture_ == "deepseek2" && (*this)["expert_gating_func"].NumberOr(0) == kSigmoidGating)
      type = "deepseek_v3";
    return *std::ranges::find_if(Families(), [&](const Family& family) {
      return family.gguf.architecture == architecture_ &&
             (type.empty() || family.model_type == type);
    });
  }

 private:
  Json metadata_;
  std::string architecture_;
};

JsonObject CopyKeys(const GgufSettings& settings, const char* GgufKey::* column) {
  const Settings known(Json::Null(""), settings.family());
  const auto is_read = [&](const GgufKey& key) {
    return key.*column != nullptr && (key.need != GgufKey::kIfKnown || known.Knows(key.*column));
  };
  JsonObject config;
  for (const GgufKey& key : kGgufKeys) {
    const Json value = settings[key.name];
    if (key.*column == nullptr || (key.need != GgufKey::kRequired && !value)) continue;
    if (value.IsArray()) value.RejectAsUnsupported();
    if (value.Number() == 0 && key.need != GgufKey::kRequired) continue;
    if (known.Knows("kv_lora_rank") && key.*column == std::string_view("head_dim")) continue;
    if (is_read(key)) {
      const JsonValue& kept = config.emplace(key.*column, value.Value()).first->value();
      if (kept.to_number<double>() != value.Number()) value.RejectAsUnsupported();
    } else if (value.Number() != 1 && std::ranges::none_of(kGgufKeys, [&](const GgufKey& other) {
                 return other.name == key.name && is_read(other);
               })) {
      value.RejectAsUnsupported();
    }
  }
  for (const auto& [key, harmless] : kRefusedKeys) {
    if (settings[key].NumberOr(harmless) != harmless) settings[key].RejectAsUnsupported();
  }
  return config;
}

JsonObject ReadRopeScaling(const GgufSettings& settings) {
  const Json factor = settings["rope.scaling.factor"].Or(settings["rope.scale_linear"]);
  const Json kind = settings["rope.scaling.type"];
  const std::string name = kind.StringOr("linear");
  if (name != "linear" && name != "yarn" && name != "none") kind.RejectAsUnsupported();
  if (name == "none" || factor.NumberOr(0) == 0) return {{"type", "default"}};
  JsonObject rope = {{"type", name},
                     {"factor", factor.Number()},
                     {"original_max_position_embeddings",
                      settings["rope.scaling.original_context_length"].Value()},
                     // The first gpt-oss files came before this key.
                     {"truncate", settings.architecture() != "gpt-oss"}};
  for (const auto& [key, in_config] : kYarnKeys) {
    if (settings[key]) rope[in_config] = settings[key].Value();
  }
  for (const char* key : {"mscale", "mscale_all_dim"})
    rope[key] = 10 * settings["rope.scaling.yarn_log_multiplier"].NumberOr(0);
  return rope;
}

void ReadLatent(const GgufSettings& settings, JsonObject& config) {
  // Files that keep keys and values in one projection have the heads' sizes under the usual keys.
  const auto size = [&](std::string_view key) {
    return settings[std::format("{}_mla", key)].Or(settings[key]).Integer(1, INT32_MAX);
  };
  const int64_t turned = settings["rope.dimension_count"].Integer(1, INT32_MAX);
  config["qk_rope_head_dim"] = turned;
  config["qk_nope_head_dim"] = size("attention.key_length") - turned;
  config["v_head_dim"] = size("attention.value_length");
  if (const Json extra = settings["nextn_predict_layers"]) {
    config["num_nextn_predict_layers"] = extra.Integer(0, kMaxLayers);
    config["num_hidden_layers"] =
        settings["block_count"].Integer(1, kMaxLayers) - extra.Integer(0, kMaxLayers);
  }
  // DeepSeek-V2 and V3 themselves were converted before there were keys for their groups.
  const auto shape =
      std::pair(settings["block_count"].Number(), settings["expert_count"].NumberOr(0));
  if (shape == std::pair(60.0, 160.0) || shape == std::pair(61.0, 256.0)) {
    config.emplace("n_group", 8);
    config.emplace("topk_group", shape.first == 60 ? 3 : 4);
  }
  if (config["model_type"] == "deepseek_v2" && config.contains("n_group"))
    config["topk_method"] = "group_limited_greedy";
}

JsonObject DecoderConfig(const GgufSettings& settings) {
  const Family& family = settings.family();
  JsonObject config = CopyKeys(settings, &GgufKey::for_decoder);
  config["model_type"] = family.model_type;
  if (config.contains("num_local_experts")) settings["expert_used_count"].Integer(1, INT32_MAX);
  if (!family.traits.centers_norms) settings["attention.layer_norm_rms_epsilon"].Number();
  if (settings.architecture() == "deepseek2") ReadLatent(settings, config);
  if (const Json base = settings["rope.freq_base_swa"];
      base && base.Number() != settings["rope.freq_base"].NumberOr(0))
    base.RejectAsUnsupported();
  const Json gating = settings["expert_gating_func"];
  if (gating.NumberOr(0) > 1 && config["model_type"] != "deepseek_v3") gating.RejectAsUnsupported();
  if (const Json norm = settings["expert_weights_norm"]) config["norm_topk_prob"] = norm.Bool();
  config["is_causal"] = settings["attention.causal"].BoolOr(true);
  config["rope_parameters"] = ReadRopeScaling(settings);

  JsonObject whole = {{"rope_theta", 1e4},
                      {"sliding_window", nullptr},
                      {"num_key_value_heads", nullptr},
                      {"head_dim", nullptr}};
  Overwrite(Json::Parse(family.gguf.implied, family.model_type).Value().as_object(), whole);
  Overwrite(config, whole);
  return whole;
}

// Only the tensors tell the first T5, with ReLU and a tied head, from the later ones.
JsonObject T5Config(const GgufSettings& settings, const TensorIndex& tensors) {
  JsonObject config = CopyKeys(settings, &GgufKey::for_t5);
  const bool gated = tensors.contains("enc.blk.0.ffn_gate.weight");
  config["model_type"] = "t5";
  config["feed_forward_proj"] = gated ? "gated-gelu" : "relu";
  config["scale_decoder_outputs"] = !gated || !tensors.contains("output.weight");
  config["decoder_start_token_id"] = settings["decoder_start_token_id"].Value();
  return config;
}

// Every key that follows the architecture's name.
JsonObject DescribeMaths(const ModelSpec& spec, const Settings& settings) {
  JsonObject keys;
  for (const GgufKey& key : kGgufKeys) {
    const char* in_config = spec.has_encoder() ? key.for_t5 : key.for_decoder;
    if (in_config == nullptr) continue;
    if (key.need == GgufKey::kIfKnown ? settings.Knows(in_config)
                                      : key.value(spec).to_number<double>() != 0) {
      keys[key.name] = key.value(spec);
    }
  }
  if (spec.has_encoder()) keys["decoder_start_token_id"] = Unsigned(spec.decoder_start);
  if (settings.Knows("norm_topk_prob")) keys["expert_weights_norm"] = spec.moe.rule.normalizes;
  if (spec.has_latent()) {
    keys["attention.key_length_mla"] = Unsigned(spec.query_size());
    keys["attention.value_length_mla"] = Unsigned(spec.output_size());
    keys["expert_gating_func"] = Unsigned(spec.moe.rule.sigmoid ? kSigmoidGating : 1);
  }
  return keys;
}

void DescribeRopeScaling(const ModelSpec& spec, const Json& rope, JsonObject& keys) {
  const Json kind = rope["rope_type"].Or(rope["type"]);
  if (kind.String() == "llama3") kind.RejectAsUnsupported();
  keys["rope.scaling.type"] = kind.String();
  keys["rope.scaling.factor"] = Positive(rope["factor"]);
  if (const Json length = rope["original_max_position_embeddings"]) {
    keys["rope.scaling.original_context_length"] = Unsigned(length.Integer(1, INT32_MAX));
  }
  for (const auto& [key, in_config] : kYarnKeys) {
    const Json value = rope[in_config];
    if (!value) continue;
    keys[key] =
        value.Value().is_bool() ? value.Value() : JsonValue(static_cast<float>(value.Number()));
  }
  if (!spec.has_latent()) return;
  keys["rope.scaling.yarn_log_multiplier"] =
      static_cast<float>(rope["mscale_all_dim"].NumberOr(0) / 10);
}

}  // namespace

Json ConfigFromGguf(const Checkpoint& checkpoint) {
  const Json& metadata = checkpoint.settings();
  const GgufSettings settings(metadata);
  if (const Json text = metadata[kConfigKey]; text || settings.architecture() == "switch") {
    return Json::Parse(text.String(), text.Where());
  }
  JsonObject config = settings.architecture() == "t5"
                          ? T5Config(settings, checkpoint.ReadTensorIndex())
                          : DecoderConfig(settings);
  config.emplace("vocab_size", metadata["tokenizer.ggml.tokens"].Size());
  config["torch_dtype"] = "bfloat16";
  JsonArray end_tokens;
  for (const char* key : kEndTokenKeys) {
    if (metadata[key]) end_tokens.push_back(metadata[key].Value());
  }
  if (!end_tokens.empty()) config["eos_token_id"] = std::move(end_tokens);
  return Json::Of(std::move(config), checkpoint.name());
}

bool KeepsConfigInGguf(const ModelSpec& spec, const Json& config) {
  const std::string_view architecture = spec.family->gguf.architecture;
  if (architecture != "llama" && architecture != "granitemoe") return true;
  const Json rope = RopeScaling(Settings(config, *spec.family));
  return rope["rope_type"].Or(rope["type"]).StringOr("") == "yarn";
}

void DescribeModelForGguf(const ModelSpec& spec, const Json& config, JsonObject& metadata) {
  const Settings settings(config, *spec.family);
  JsonObject keys = DescribeMaths(spec, settings);
  if (KeepsConfigInGguf(spec, config)) {
    metadata[kConfigKey] = config.Text();
    if (const Json rope = RopeScaling(settings)) DescribeRopeScaling(spec, rope, keys);
  }
  const std::string_view architecture = spec.family->gguf.architecture;
  metadata["general.architecture"] = architecture;
  for (const auto& [key, value] : keys)
    metadata[std::format("{}.{}", architecture, std::string_view(key))] = value;
  for (size_t i = 0; i < std::min(spec.end_tokens.size(), kEndTokenKeys.size()); ++i) {
    if (spec.end_tokens[i] < spec.vocabulary)
      metadata[kEndTokenKeys.at(i)] = Unsigned(spec.end_tokens[i]);
  }
}

}  // namespace mx
