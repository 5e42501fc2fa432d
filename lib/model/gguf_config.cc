#include "model/gguf_config.h"

#include <algorithm>
#include <string>

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace mx {
namespace {

// Nor has it keys for Switch's layers and capacity, or for all of T5's variants.
constexpr std::string_view kConfigKey = "mx.config";

constexpr std::string_view kArchitectures[] = {"llama", "granitemoe", "t5", "switch"};
constexpr std::array kEndTokenKeys = {"tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id",
                                      "tokenizer.ggml.eom_token_id"};

// A key that follows the architecture's name.
struct GgufKey {
  std::string_view name;
  // In each kind of config.json; null where the key does not apply.
  const char* for_decoder;
  const char* for_t5;
  bool required;
  // Zero is not written. Counts are unsigned, which makes them GGUF's 32-bit integers.
  nlohmann::json (*value)(const ModelSpec&);
};

nlohmann::json Unsigned(int64_t count) { return static_cast<uint32_t>(count); }
nlohmann::json IfMultiplied(const ModelSpec& spec, float value) {
  return spec.family->reads_multipliers ? value : 0;
}

constexpr GgufKey kGgufKeys[] = {
    {"block_count", "num_hidden_layers", "num_layers", true,
     [](const ModelSpec& s) { return Unsigned(s.has_encoder() ? s.encoder_layers : s.layers()); }},
    {"decoder_block_count", nullptr, "num_decoder_layers", false,
     [](const ModelSpec& s) { return Unsigned(s.attention.layers); }},
    {"context_length", "max_position_embeddings", "n_positions", true,
     [](const ModelSpec& s) { return Unsigned(s.context_length); }},
    {"embedding_length", "hidden_size", "d_model", true,
     [](const ModelSpec& s) { return Unsigned(s.hidden_size); }},
    {"feed_forward_length", "intermediate_size", "d_ff", true,
     [](const ModelSpec& s) { return Unsigned(s.ffn_size); }},
    {"vocab_size", "vocab_size", "vocab_size", false,
     [](const ModelSpec& s) { return Unsigned(s.vocabulary); }},
    {"expert_count", "num_local_experts", "num_experts", false,
     [](const ModelSpec& s) { return Unsigned(s.moe.experts); }},
    {"expert_used_count", "num_experts_per_tok", nullptr, false,
     [](const ModelSpec& s) { return Unsigned(s.moe.experts_per_token); }},
    {"attention.head_count", "num_attention_heads", "num_heads", true,
     [](const ModelSpec& s) { return Unsigned(s.attention.heads); }},
    {"attention.head_count_kv", "num_key_value_heads", nullptr, false,
     [](const ModelSpec& s) { return Unsigned(s.attention.kv_heads); }},
    {"attention.key_length", "head_dim", "d_kv", false,
     [](const ModelSpec& s) { return Unsigned(s.attention.head_size); }},
    {"attention.value_length", "head_dim", "d_kv", false,
     [](const ModelSpec& s) { return Unsigned(s.attention.head_size); }},
    {"attention.sliding_window", "sliding_window", nullptr, false,
     [](const ModelSpec& s) { return Unsigned(s.attention.window); }},
    {"attention.layer_norm_rms_epsilon", "rms_norm_eps", "layer_norm_epsilon", true,
     [](const ModelSpec& s) { return nlohmann::json(s.norm_epsilon); }},
    {"attention.relative_buckets_count", nullptr, "relative_attention_num_buckets", true,
     [](const ModelSpec& s) { return Unsigned(s.buckets.count); }},
    {"rope.freq_base", "rope_theta", nullptr, false,
     [](const ModelSpec& s) { return nlohmann::json(s.rope_base); }},
    {"rope.dimension_count", "head_dim", nullptr, false,
     [](const ModelSpec& s) { return Unsigned(s.attention.head_size); }},
    {"attention.scale", "attention_multiplier", nullptr, false,
     [](const ModelSpec& s) { return IfMultiplied(s, s.attention.scale); }},
    {"embedding_scale", "embedding_multiplier", nullptr, false,
     [](const ModelSpec& s) { return IfMultiplied(s, s.embedding_scale); }},
    {"residual_scale", "residual_multiplier", nullptr, false,
     [](const ModelSpec& s) { return IfMultiplied(s, s.residual_scale); }},
    {"logit_scale", "logits_scaling", nullptr, false,
     [](const ModelSpec& s) { return IfMultiplied(s, 1 / s.logit_scale); }},
};

// Settings that change the maths without a tensor to give them away.
constexpr std::string_view kRefusedKeys[] = {
    "attention.clamp_kqv",    "attention.max_alibi_bias", "attention.temperature_scale",
    "attn_logit_softcapping", "final_logit_softcapping",  "expert_gating_func",
    "expert_weights_scale"};

class GgufSettings {
 public:
  explicit GgufSettings(const Json& metadata)
      : metadata_(metadata), architecture_(metadata["general.architecture"].String()) {
    if (std::ranges::count(kArchitectures, architecture_) > 0) return;
    Fail(Code::kUnsupported, metadata["general.architecture"].Where(), " is '", architecture_,
         "', an architecture that mx does not know; it runs: ",
         JoinNames(kArchitectures, std::identity()));
  }

  const std::string& architecture() const { return architecture_; }
  Json operator[](std::string_view key) const { return metadata_[Concat(architecture_, ".", key)]; }

 private:
  Json metadata_;
  std::string architecture_;
};

nlohmann::json CopyKeys(const GgufSettings& settings, const char* GgufKey::* column) {
  nlohmann::json config = nlohmann::json::object();
  for (const GgufKey& key : kGgufKeys) {
    const Json value = settings[key.name];
    if (key.*column == nullptr || (!key.required && !value)) continue;
    if (value.IsArray()) value.RejectAsUnsupported();
    if (value.Number() == 0 && !key.required) continue;
    if (config.value(key.*column, value.Value()) != value.Value()) value.RejectAsUnsupported();
    config[key.*column] = value.Value();
  }
  for (const std::string_view key : kRefusedKeys) {
    if (settings[key].NumberOr(0) != 0) settings[key].RejectAsUnsupported();
  }
  return config;
}

nlohmann::json DecoderConfig(const GgufSettings& settings) {
  nlohmann::json config = CopyKeys(settings, &GgufKey::for_decoder);
  const bool sparse = config.contains("num_local_experts");
  if (sparse) settings["expert_used_count"].Integer(1, INT32_MAX);
  config["model_type"] = settings.architecture() != "llama"  ? settings.architecture()
                         : sparse                            ? "mixtral"
                         : config.contains("sliding_window") ? "mistral"
                                                             : "llama";
  config.emplace("rope_theta", 1e4);
  config.emplace("sliding_window", nullptr);
  config.emplace("num_key_value_heads", nullptr);
  config["is_causal"] = settings["attention.causal"].BoolOr(true);

  const Json factor = settings["rope.scaling.factor"].Or(settings["rope.scale_linear"]);
  const Json kind = settings["rope.scaling.type"];
  const std::string name = kind.StringOr("linear");
  if (name != "linear" && name != "none") kind.RejectAsUnsupported();
  if (name == "linear" && factor.NumberOr(0) != 0)
    config["rope_scaling"] = {{"type", name}, {"factor", factor.Number()}};
  return config;
}

// Only the tensors tell the first T5, with ReLU and a tied head, from the later ones.
nlohmann::json T5Config(const GgufSettings& settings, const TensorIndex& tensors) {
  nlohmann::json config = CopyKeys(settings, &GgufKey::for_t5);
  const bool gated = tensors.contains("enc.blk.0.ffn_gate.weight");
  config["model_type"] = "t5";
  config["feed_forward_proj"] = gated ? "gated-gelu" : "relu";
  config["scale_decoder_outputs"] = !gated || !tensors.contains("output.weight");
  config["decoder_start_token_id"] = settings["decoder_start_token_id"].Value();
  return config;
}

}  // namespace

Json ConfigFromGguf(const Checkpoint& checkpoint) {
  const Json& metadata = checkpoint.settings();
  const GgufSettings settings(metadata);
  if (const Json text = metadata[kConfigKey]; text || settings.architecture() == "switch") {
    return Json::Parse(text.String(), text.Where());
  }
  nlohmann::json config = settings.architecture() == "t5"
                              ? T5Config(settings, checkpoint.ReadTensorIndex())
                              : DecoderConfig(settings);
  config.emplace("vocab_size", metadata["tokenizer.ggml.tokens"].Size());
  config["torch_dtype"] = "bfloat16";
  for (const char* key : kEndTokenKeys) {
    if (metadata[key]) config["eos_token_id"].push_back(metadata[key].Value());
  }
  return Json::Of(std::move(config), checkpoint.name());
}

void DescribeModelForGguf(const ModelSpec& spec, const Json& config, nlohmann::json& metadata) {
  const std::string_view type = spec.family->model_type;
  const std::string architecture = type == "switch_transformers" ? "switch"
                                   : std::ranges::count(kArchitectures, type) > 0
                                       ? std::string(type)
                                       : "llama";
  metadata["general.architecture"] = architecture;
  for (const GgufKey& key : kGgufKeys) {
    if ((spec.has_encoder() ? key.for_t5 : key.for_decoder) == nullptr || key.value(spec) == 0)
      continue;
    metadata[Concat(architecture, ".", key.name)] = key.value(spec);
  }
  for (size_t i = 0; i < std::min(spec.end_tokens.size(), kEndTokenKeys.size()); ++i) {
    if (spec.end_tokens[i] < spec.vocabulary)
      metadata[kEndTokenKeys.at(i)] = Unsigned(spec.end_tokens[i]);
  }
  if (!spec.has_encoder()) return;
  metadata[architecture + ".decoder_start_token_id"] = Unsigned(spec.decoder_start);
  metadata[kConfigKey] = config.Text();
}

}  // namespace mx
