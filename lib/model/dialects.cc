#include "model/dialects.h"

#include <algorithm>

#include <boost/json/value.hpp>

#include "model/gguf_config.h"
#include "text/gguf_vocabulary.h"

namespace mx {
namespace {

constexpr StackNames kMistralStack = {.embedding = "tok_embeddings",
                                      .final_norm = "norm",
                                      .layer = "layers.{}.",
                                      .self_attention = {"attention_norm", "attention.w{}"},
                                      .ffn_norm = "ffn_norm",
                                      .ffn = "feed_forward."};
constexpr std::string_view kMistralRouter[] = {"gate"};
constexpr FeedForwardNames kMistralDense[] = {{"w1.weight", "w3.weight", "w2.weight"}};
constexpr FeedForwardNames kMistralExperts[] = {
    {"experts.{}.w1.weight", "experts.{}.w3.weight", "experts.{}.w2.weight"}};

constexpr StackNames kGgufStack = {.embedding = "token_embd",
                                   .final_norm = "output_norm",
                                   .layer = "blk.{}.",
                                   .self_attention = {.norm = "attn_norm",
                                                      .projection = "attn_{}",
                                                      .output = "attn_output",
                                                      .fused = "attn_qkv",
                                                      .head_norm = "attn_{}_norm",
                                                      .post_norm = "attn_output_norm",
                                                      .sinks = "attn_sinks.weight",
                                                      .query_down = "attn_q_a",
                                                      .key_down = "attn_kv_a_mqa",
                                                      .latent_norm = "attn_{}_a_norm",
                                                      .latent_up = "attn_{}_b",
                                                      .splits_latent_up = true},
                                   .ffn_norm = "ffn_norm",
                                   .ffn_post_norm = "layer_output_norm",
                                   .shared_gate = "ffn_gate_inp_shexp",
                                   .choice_bias = "exp_probs_b.bias"};
constexpr StackNames kGgufEncoder = {.embedding = "enc.token_embd",
                                     .final_norm = "enc.output_norm",
                                     .bucket_bias = "enc.blk.0.attn_rel_b",
                                     .layer = "enc.blk.{}.",
                                     .self_attention = {"attn_norm", "attn_{}"},
                                     .ffn_norm = "ffn_norm"};
constexpr StackNames kGgufDecoder = {.embedding = "dec.token_embd",
                                     .final_norm = "dec.output_norm",
                                     .bucket_bias = "dec.blk.0.attn_rel_b",
                                     .layer = "dec.blk.{}.",
                                     .self_attention = {"attn_norm", "attn_{}"},
                                     .cross_attention = {"cross_attn_norm", "cross_attn_{}"},
                                     .ffn_norm = "ffn_norm"};
constexpr std::string_view kGgufRouter[] = {"ffn_gate_inp"};
constexpr FeedForwardNames kGgufDense[] = {{"ffn_gate.weight", "ffn_up.weight", "ffn_down.weight"},
                                           {"", "ffn_up.weight", "ffn_down.weight"}};
constexpr FeedForwardNames kGgufExperts[] = {
    {"ffn_gate_exps.weight", "ffn_up_exps.weight", "ffn_down_exps.weight"},
    {"ffn_gate_up_exps.weight", "", "ffn_down_exps.weight"},
    {"ffn_gate.{}.weight", "ffn_up.{}.weight", "ffn_down.{}.weight"},
    {"", "ffn_up_exps.weight", "ffn_down_exps.weight"}};

constexpr FeedForwardNames kGgufShared[] = {
    {"ffn_gate_shexp.weight", "ffn_up_shexp.weight", "ffn_down_shexp.weight"}};

struct MistralKey {
  std::string_view name;
  const char* in_config;
  bool required = false;
};

constexpr MistralKey kMistralKeys[] = {{"dim", "hidden_size", true},
                                       {"n_layers", "num_hidden_layers", true},
                                       {"hidden_dim", "intermediate_size", true},
                                       {"n_heads", "num_attention_heads", true},
                                       {"n_kv_heads", "num_key_value_heads", true},
                                       {"norm_eps", "rms_norm_eps", true},
                                       {"vocab_size", "vocab_size", true},
                                       {"head_dim", "head_dim"},
                                       {"rope_theta", "rope_theta"},
                                       {"sliding_window", "sliding_window"},
                                       {"_sliding_window", "sliding_window"},
                                       {"max_seq_len", "max_position_embeddings"},
                                       {"max_position_embeddings", "max_position_embeddings"},
                                       {"tied_embeddings", "tie_word_embeddings"}};

Json ConfigFromParams(const Json& params) {
  const Json moe = params["moe"];
  // Mistral 7B v0.1, the one dense model with a window, came before the key and its default.
  const double theta = !moe && params["sliding_window"] ? 1e4 : 1e6;
  JsonObject config = {{"model_type", moe ? "mixtral" : "mistral"},
                       {"torch_dtype", "bfloat16"},
                       {"rope_theta", theta},
                       {"sliding_window", nullptr},
                       {"max_position_embeddings", 128000}};
  for (const MistralKey& key : kMistralKeys) {
    if (key.required) params[key.name].Number();
    if (params[key.name]) config[key.in_config] = params[key.name].Value();
  }
  params.ForEachMember([](std::string_view key, const Json& value) {
    const bool known = key == "moe" || key == "model_type" || key == "max_batch_size" ||
                       std::ranges::count(kMistralKeys, key, &MistralKey::name) > 0;
    if (value && !known) value.RejectAsUnsupported();
  });
  if (moe) {
    config["num_local_experts"] = moe["num_experts"].Integer(1, INT32_MAX);
    config["num_experts_per_tok"] = moe["num_experts_per_tok"].Integer(1, INT32_MAX);
  }
  moe.ForEachMember([](std::string_view key, const Json& value) {
    if (!key.starts_with("num_experts")) value.RejectAsUnsupported();
  });
  return Json::Of(std::move(config), params.Where());
}

}  // namespace

Json ConfigOf(const Checkpoint& checkpoint) {
  if (checkpoint.dialect() == Dialect::kGguf) return ConfigFromGguf(checkpoint);
  const Json& settings = checkpoint.settings();
  return checkpoint.dialect() == Dialect::kMistral ? ConfigFromParams(settings) : settings;
}

Json GenerationConfigOf(const Checkpoint& checkpoint) {
  if (const Folder* folder = checkpoint.folder())
    return folder->ReadJsonIfPresent("generation_config.json");
  const Json text = checkpoint.settings()[kGenerationConfigKey];
  return Json::Parse(text.StringOr("null"), text.Where());
}

bool HasTokenizer(const Checkpoint& checkpoint) {
  const Folder* folder = checkpoint.folder();
  return folder != nullptr ? Tokenizer::IsIn(*folder) : HasGgufVocabulary(checkpoint.settings());
}

std::shared_ptr<const Tokenizer> TokenizerOf(const Checkpoint& checkpoint) {
  const Folder* folder = checkpoint.folder();
  return folder != nullptr ? Tokenizer::Open(*folder) : Tokenizer::OpenGguf(checkpoint.settings());
}

Family Spelled(const Family& family, Dialect dialect) {
  if (dialect == Dialect::kHuggingFace) return family;
  Family spelled = family;
  spelled.head = "output";
  if (dialect == Dialect::kMistral) {
    spelled.decoder = kMistralStack;
    spelled.router_names = kMistralRouter;
    spelled.expert_names = kMistralExperts;
    spelled.dense_names = kMistralDense;
    return spelled;
  }
  spelled.encoder = &kGgufEncoder;
  spelled.decoder = family.encoder != nullptr ? kGgufDecoder : kGgufStack;
  spelled.decoder.ffn_norm = family.gguf.ffn_norm;
  spelled.shared_names = kGgufShared;
  spelled.shared_embedding = kGgufStack.embedding;
  spelled.router_names = kGgufRouter;
  spelled.expert_names = kGgufExperts;
  spelled.dense_names = kGgufDense;
  return spelled;
}

}  // namespace mx
