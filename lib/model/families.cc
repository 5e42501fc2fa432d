#include "model/families.h"

#include <algorithm>

#include "base/error.h"
#include "model/config.h"

namespace mx {
namespace {

constexpr StackNames kLlamaStack = {.embedding = "model.embed_tokens",
                                    .final_norm = "model.norm",
                                    .layer = "model.layers.{}.",
                                    .self_attention = {"input_layernorm", "self_attn.{}_proj"},
                                    .ffn_norm = "post_attention_layernorm"};
constexpr FeedForwardNames kDense[] = {
    {"mlp.gate_proj.weight", "mlp.up_proj.weight", "mlp.down_proj.weight"}};

constexpr std::string_view kMixtralRouter[] = {"block_sparse_moe.gate", "mlp.gate"};
constexpr FeedForwardNames kMixtralExperts[] = {
    {"block_sparse_moe.experts.{}.w1.weight", "block_sparse_moe.experts.{}.w3.weight",
     "block_sparse_moe.experts.{}.w2.weight"},
    {"mlp.experts.gate_up_proj", "", "mlp.experts.down_proj"}};

constexpr std::string_view kGraniteRouter[] = {"block_sparse_moe.router.layer",
                                               "block_sparse_moe.router"};
constexpr FeedForwardNames kGraniteExperts[] = {
    {"block_sparse_moe.input_linear.weight", "", "block_sparse_moe.output_linear.weight"},
    {"block_sparse_moe.experts.gate_up_proj", "", "block_sparse_moe.experts.down_proj"}};

constexpr StackNames kT5Encoder = {
    .embedding = "encoder.embed_tokens",
    .final_norm = "encoder.final_layer_norm",
    .bucket_bias = "encoder.block.0.layer.0.SelfAttention.relative_attention_bias",
    .layer = "encoder.block.{}.layer.",
    .self_attention = {"0.layer_norm", "0.SelfAttention.{}"},
    .ffn_norm = "1.layer_norm",
    .ffn = "1."};
constexpr StackNames kT5Decoder = {
    .embedding = "decoder.embed_tokens",
    .final_norm = "decoder.final_layer_norm",
    .bucket_bias = "decoder.block.0.layer.0.SelfAttention.relative_attention_bias",
    .layer = "decoder.block.{}.layer.",
    .self_attention = {"0.layer_norm", "0.SelfAttention.{}"},
    .cross_attention = {"1.layer_norm", "1.EncDecAttention.{}"},
    .ffn_norm = "2.layer_norm",
    .ffn = "2."};
constexpr FeedForwardNames kT5Dense[] = {
    {"", "DenseReluDense.wi.weight", "DenseReluDense.wo.weight"},
    {"DenseReluDense.wi_0.weight", "DenseReluDense.wi_1.weight", "DenseReluDense.wo.weight"}};

constexpr std::string_view kSwitchRouter[] = {"mlp.router.classifier"};
constexpr FeedForwardNames kSwitchDense[] = {
    {"", "mlp.wi.weight", "mlp.wo.weight"},
    {"mlp.wi_0.weight", "mlp.wi_1.weight", "mlp.wo.weight"}};
constexpr FeedForwardNames kSwitchExperts[] = {
    {"", "mlp.experts.expert_{}.wi.weight", "mlp.experts.expert_{}.wo.weight"},
    {"mlp.experts.expert_{}.wi_0.weight", "mlp.experts.expert_{}.wi_1.weight",
     "mlp.experts.expert_{}.wo.weight"}};

constexpr Family kFamilies[] = {
    {.model_type = "mixtral",
     .parse_config = ParseLlamaConfig,
     .config_defaults = R"({"num_key_value_heads": 8, "max_position_embeddings": 131072,
                            "rms_norm_eps": 1e-5, "rope_theta": 1e6,
                            "num_local_experts": 8, "num_experts_per_tok": 2,
                            "eos_token_id": 2})",
     .reads_sliding_window = true,
     .decoder = &kLlamaStack,
     .router_names = kMixtralRouter,
     .expert_names = kMixtralExperts},
    {.model_type = "mistral",
     .parse_config = ParseLlamaConfig,
     .config_defaults = R"({"num_key_value_heads": 8, "max_position_embeddings": 131072,
                            "rms_norm_eps": 1e-6, "rope_theta": 1e4, "sliding_window": 4096,
                            "eos_token_id": 2})",
     .reads_sliding_window = true,
     .decoder = &kLlamaStack,
     .dense_names = kDense},
    {.model_type = "llama",
     .parse_config = ParseLlamaConfig,
     .config_defaults = R"({"max_position_embeddings": 2048, "rms_norm_eps": 1e-6,
                            "rope_theta": 1e4, "eos_token_id": 2})",
     .decoder = &kLlamaStack,
     .dense_names = kDense},
    {.model_type = "granitemoe",
     .parse_config = ParseLlamaConfig,
     .config_defaults = R"({"max_position_embeddings": 2048, "rms_norm_eps": 1e-6,
                            "rope_theta": 1e4, "num_local_experts": 8, "num_experts_per_tok": 2,
                            "embedding_multiplier": 1, "residual_multiplier": 1,
                            "attention_multiplier": 1, "logits_scaling": 1,
                            "eos_token_id": 2})",
     .reads_multipliers = true,
     .decoder = &kLlamaStack,
     .router_names = kGraniteRouter,
     .expert_names = kGraniteExperts},
    {.model_type = "switch_transformers",
     .parse_config = ParseT5Config,
     .config_defaults = R"({"vocab_size": 32128, "d_model": 768, "d_kv": 64, "d_ff": 2048,
                            "num_layers": 12, "num_decoder_layers": 12, "num_heads": 12,
                            "num_sparse_encoder_layers": 3, "num_sparse_decoder_layers": 3,
                            "num_experts": 8, "expert_capacity": 64, "layer_norm_epsilon": 1e-6,
                            "relative_attention_num_buckets": 32,
                            "relative_attention_max_distance": 128,
                            "pad_token_id": 0, "eos_token_id": 1})",
     .encoder = &kT5Encoder,
     .decoder = &kT5Decoder,
     .shared_embedding = "shared",
     .router_names = kSwitchRouter,
     .expert_names = kSwitchExperts,
     .dense_names = kSwitchDense},
    {.model_type = "t5",
     .parse_config = ParseT5Config,
     .config_defaults = R"({"vocab_size": 32128, "d_model": 512, "d_kv": 64, "d_ff": 2048,
                            "num_layers": 6, "num_heads": 8, "layer_norm_epsilon": 1e-6,
                            "relative_attention_num_buckets": 32,
                            "relative_attention_max_distance": 128,
                            "pad_token_id": 0, "eos_token_id": 1})",
     .encoder = &kT5Encoder,
     .decoder = &kT5Decoder,
     .shared_embedding = "shared",
     .dense_names = kT5Dense},
};

}  // namespace

const Family& FindFamily(const Json& config) {
  const std::string& type = config["model_type"].String();
  const auto* family = std::ranges::find(kFamilies, type, &Family::model_type);
  if (family == std::end(kFamilies)) {
    Fail(Code::kUnsupported, config["model_type"].Where(), " is '", type,
         "', an architecture that mx does not know; it runs: ",
         JoinNames(kFamilies, [](const Family& known) { return known.model_type; }));
  }
  return *family;
}

}  // namespace mx
