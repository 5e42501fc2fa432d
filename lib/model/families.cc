#include "model/families.h"

#include <algorithm>

#include "base/error.h"
#include "model/config.h"

namespace mx {
namespace {

constexpr StackNames kLlamaStack = {.embedding = "model.embed_tokens",
                                    .final_norm = "model.norm",
                                    .layer = "model.layers.{}.",
                                    .self_attention = {.norm = "input_layernorm",
                                                       .projection = "self_attn.{}_proj",
                                                       .head_norm = "self_attn.{}_norm",
                                                       .sinks = "self_attn.sinks",
                                                       .query_down = "self_attn.q_a_proj",
                                                       .key_down = "self_attn.kv_a_proj_with_mqa",
                                                       .latent_norm = "self_attn.{}_a_layernorm",
                                                       .latent_up = "self_attn.{}_b_proj"},
                                    .ffn_norm = "post_attention_layernorm",
                                    .shared_gate = "mlp.shared_expert_gate",
                                    .choice_bias = "mlp.gate.e_score_correction_bias"};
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

constexpr std::string_view kMlpGate[] = {"mlp.gate"};
constexpr FeedForwardNames kMlpExperts[] = {
    {"mlp.experts.{}.gate_proj.weight", "mlp.experts.{}.up_proj.weight",
     "mlp.experts.{}.down_proj.weight"},
    {"mlp.experts.gate_up_proj", "", "mlp.experts.down_proj"}};
constexpr FeedForwardNames kQwenShared[] = {{"mlp.shared_expert.gate_proj.weight",
                                             "mlp.shared_expert.up_proj.weight",
                                             "mlp.shared_expert.down_proj.weight"}};
constexpr FeedForwardNames kDeepSeekShared[] = {{"mlp.shared_experts.gate_proj.weight",
                                                 "mlp.shared_experts.up_proj.weight",
                                                 "mlp.shared_experts.down_proj.weight"}};
constexpr std::string_view kDeepSeekAliases = R"({"num_experts": "n_routed_experts"})";
constexpr std::string_view kDeepSeekImplied =
    R"({"first_k_dense_replace": 0, "n_shared_experts": 0, "routed_scaling_factor": 1,
        "norm_topk_prob": false, "q_lora_rank": null, "n_group": 1, "topk_group": 1,
        "num_nextn_predict_layers": 0})";

constexpr std::string_view kGptOssRouter[] = {"mlp.router"};
constexpr FeedForwardNames kGptOssExperts[] = {
    {"mlp.experts.gate_up_proj", "", "mlp.experts.down_proj", FeedForwardNames::kAlternating}};

constexpr StackNames kDbrxStack = {.embedding = "transformer.wte",
                                   .final_norm = "transformer.norm_f",
                                   .layer = "transformer.blocks.{}.",
                                   .self_attention = {.norm = "norm_attn_norm.norm_1",
                                                      .projection = "",
                                                      .output = "norm_attn_norm.attn.out_proj",
                                                      .fused = "norm_attn_norm.attn.Wqkv"},
                                   .ffn_norm = "norm_attn_norm.norm_2",
                                   .ffn = "ffn."};
constexpr std::string_view kDbrxRouter[] = {"router.layer"};
constexpr FeedForwardNames kDbrxExperts[] = {
    {"experts.mlp.w1", "experts.mlp.v1", "experts.mlp.w2", FeedForwardNames::kFlat}};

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
                            "sliding_window": null, "eos_token_id": 2})",
     .gguf = {.architecture = "llama", .pairing = Pairing::kNeighbours},
     .decoder = kLlamaStack,
     .router_names = kMixtralRouter,
     .expert_names = kMixtralExperts},
    {.model_type = "mistral",
     .parse_config = ParseLlamaConfig,
     .config_defaults = R"({"num_key_value_heads": 8, "max_position_embeddings": 131072,
                            "rms_norm_eps": 1e-6, "rope_theta": 1e4, "sliding_window": 4096,
                            "eos_token_id": 2})",
     .gguf = {.architecture = "llama", .pairing = Pairing::kNeighbours},
     .decoder = kLlamaStack,
     .dense_names = kDense},
    {.model_type = "llama",
     .parse_config = ParseLlamaConfig,
     .config_defaults = R"({"max_position_embeddings": 2048, "rms_norm_eps": 1e-6,
                            "rope_theta": 1e4, "eos_token_id": 2})",
     .gguf = {.architecture = "llama", .pairing = Pairing::kNeighbours},
     .decoder = kLlamaStack,
     .dense_names = kDense},
    {.model_type = "granitemoe",
     .parse_config = ParseLlamaConfig,
     .config_defaults = R"({"max_position_embeddings": 2048, "rms_norm_eps": 1e-6,
                            "rope_theta": 1e4, "num_local_experts": 8, "num_experts_per_tok": 2,
                            "embedding_multiplier": 1, "residual_multiplier": 1,
                            "attention_multiplier": 1, "logits_scaling": 1,
                            "eos_token_id": 2})",
     .gguf = {.architecture = "granitemoe", .pairing = Pairing::kNeighbours},
     .decoder = kLlamaStack,
     .router_names = kGraniteRouter,
     .expert_names = kGraniteExperts},
    {.model_type = "olmoe",
     .parse_config = ParseLlamaConfig,
     .config_defaults = R"({"max_position_embeddings": 4096, "rms_norm_eps": 1e-5,
                            "rope_theta": 1e4, "num_local_experts": 64,
                            "num_experts_per_tok": 8, "norm_topk_prob": false,
                            "attention_bias": false, "clip_qkv": null, "eos_token_id": 50279})",
     .traits = {.head_norm = Traits::kAllHeads},
     .gguf = {"olmoe"},
     .decoder = kLlamaStack,
     .router_names = kMlpGate,
     .expert_names = kMlpExperts,
     .dense_names = kDense},
    {.model_type = "qwen2_moe",
     .parse_config = ParseLlamaConfig,
     .config_defaults = R"({"max_position_embeddings": 32768, "rms_norm_eps": 1e-6,
                            "rope_theta": 1e4, "norm_topk_prob": false,
                            "decoder_sparse_step": 1, "mlp_only_layers": [],
                            "use_sliding_window": false, "sliding_window": 4096,
                            "max_window_layers": 28, "num_key_value_heads": 16,
                            "qkv_bias": true, "num_local_experts": 60, "num_experts_per_tok": 4,
                            "moe_intermediate_size": 1408,
                            "shared_expert_intermediate_size": 5632})",
     .traits = {.alternates_windows = true, .gates_shared_expert = true},
     .gguf = {"qwen2moe"},
     .decoder = kLlamaStack,
     .router_names = kMlpGate,
     .expert_names = kMlpExperts,
     .dense_names = kDense,
     .shared_names = kQwenShared},
    {.model_type = "qwen3_moe",
     .parse_config = ParseLlamaConfig,
     .config_defaults = R"({"max_position_embeddings": 32768, "rms_norm_eps": 1e-6,
                            "rope_theta": 1e4, "norm_topk_prob": false,
                            "decoder_sparse_step": 1, "mlp_only_layers": [],
                            "use_sliding_window": false, "sliding_window": 4096,
                            "num_key_value_heads": 4, "attention_bias": false,
                            "num_local_experts": 128, "num_experts_per_tok": 8,
                            "moe_intermediate_size": 768})",
     .traits = {.head_norm = Traits::kEachHead},
     .gguf = {"qwen3moe", R"({"norm_topk_prob": true})"},
     .decoder = kLlamaStack,
     .router_names = kMlpGate,
     .expert_names = kMlpExperts,
     .dense_names = kDense},
    {.model_type = "gpt_oss",
     .parse_config = ParseLlamaConfig,
     .config_defaults = R"({"max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
                            "rope_theta": 150000, "num_key_value_heads": 8, "head_dim": 64,
                            "sliding_window": 128, "attention_bias": true,
                            "num_local_experts": 128, "num_experts_per_tok": 4,
                            "rope_parameters": {"rope_type": "yarn", "factor": 32,
                            "truncate": false, "original_max_position_embeddings": 4096}})",
     .traits = {.activation = Activation::kClampedSwiglu,
                .has_sinks = true,
                .alternates_windows = true,
                .has_router_bias = true},
     .gguf = {.architecture = "gpt-oss",
              .implied = R"({"sliding_window": 128})",
              .ffn_norm = "post_attention_norm"},
     .decoder = kLlamaStack,
     .router_names = kGptOssRouter,
     .expert_names = kGptOssExperts},
    {.model_type = "deepseek",
     .parse_config = ParseLlamaConfig,
     .config_defaults = R"({"rms_norm_eps": 1e-6, "rope_theta": 1e4, "moe_layer_freq": 1,
                            "max_position_embeddings": 2048, "first_k_dense_replace": 0,
                            "moe_intermediate_size": 1407, "n_shared_experts": null,
                            "norm_topk_prob": false, "routed_scaling_factor": 1,
                            "scoring_func": "softmax", "eos_token_id": 100001})",
     .config_aliases = kDeepSeekAliases,
     .gguf = {"deepseek", kDeepSeekImplied, Pairing::kNeighbours},
     .decoder = kLlamaStack,
     .router_names = kMlpGate,
     .expert_names = kMlpExperts,
     .dense_names = kDense,
     .shared_names = kDeepSeekShared},
    {.model_type = "deepseek_v2",
     .parse_config = ParseLlamaConfig,
     .config_defaults = R"({"rms_norm_eps": 1e-6, "rope_theta": 1e4, "moe_layer_freq": 1,
                            "kv_lora_rank": 512, "q_lora_rank": 1536, "qk_nope_head_dim": 128,
                            "qk_rope_head_dim": 64, "v_head_dim": 128, "rope_interleave": true,
                            "max_position_embeddings": 2048, "first_k_dense_replace": 0,
                            "num_local_experts": 64, "moe_intermediate_size": 1407,
                            "n_shared_experts": 2, "norm_topk_prob": false,
                            "routed_scaling_factor": 1, "scoring_func": "softmax",
                            "topk_method": "greedy", "n_group": null, "topk_group": null,
                            "eos_token_id": 2})",
     .config_aliases = kDeepSeekAliases,
     .gguf = {"deepseek2", kDeepSeekImplied, Pairing::kNeighbours},
     .decoder = kLlamaStack,
     .router_names = kMlpGate,
     .expert_names = kMlpExperts,
     .dense_names = kDense,
     .shared_names = kDeepSeekShared},
    {.model_type = "deepseek_v3",
     .parse_config = ParseLlamaConfig,
     .config_defaults = R"({"rms_norm_eps": 1e-6, "rope_theta": 1e4, "moe_layer_freq": 1,
                            "kv_lora_rank": 512, "q_lora_rank": 1536, "qk_nope_head_dim": 128,
                            "qk_rope_head_dim": 64, "v_head_dim": 128, "rope_interleave": true,
                            "max_position_embeddings": 4096, "first_k_dense_replace": 3,
                            "num_local_experts": 256, "num_experts_per_tok": 8,
                            "moe_intermediate_size": 2048, "n_shared_experts": 1,
                            "norm_topk_prob": true, "routed_scaling_factor": 2.5,
                            "scoring_func": "sigmoid", "topk_method": "noaux_tc", "n_group": 8,
                            "topk_group": 4, "num_nextn_predict_layers": 1, "eos_token_id": 1})",
     .config_aliases = kDeepSeekAliases,
     .gguf = {"deepseek2", kDeepSeekImplied, Pairing::kNeighbours},
     .decoder = kLlamaStack,
     .router_names = kMlpGate,
     .expert_names = kMlpExperts,
     .dense_names = kDense,
     .shared_names = kDeepSeekShared},
    {.model_type = "dbrx",
     .parse_config = ParseLlamaConfig,
     .config_defaults = R"({"max_position_embeddings": 2048, "rms_norm_eps": 1e-5,
                            "rope_theta": 1e4, "num_key_value_heads": 1, "num_local_experts": 4,
                            "num_experts_per_tok": 1, "clip_qkv": null,
                            "moe_normalize_expert_weights": 1})",
     .config_aliases = R"({"hidden_size": "d_model", "num_attention_heads": "n_heads",
                           "num_hidden_layers": "n_layers", "max_position_embeddings": "max_seq_len",
                           "num_key_value_heads": "attn_config.kv_n_heads",
                           "clip_qkv": "attn_config.clip_qkv",
                           "rope_theta": "attn_config.rope_theta",
                           "hidden_act": "ffn_config.ffn_act_fn.name",
                           "intermediate_size": "ffn_config.ffn_hidden_size",
                           "num_experts": "ffn_config.moe_num_experts",
                           "num_experts_per_tok": "ffn_config.moe_top_k",
                           "moe_normalize_expert_weights":
                               "ffn_config.moe_normalize_expert_weights"})",
     .traits = {.centers_norms = true, .fuses_qkv = true},
     .gguf = {.architecture = "dbrx", .ffn_norm = "attn_output_norm"},
     .decoder = kDbrxStack,
     .router_names = kDbrxRouter,
     .expert_names = kDbrxExperts},
    // It has no layout in transformers, so its names here serve only adapters.
    {.model_type = "grok",
     .parse_config = ParseLlamaConfig,
     .config_defaults = R"({"attention_multiplier": 0.08838834764831845,
                            "embedding_multiplier": 78.38367176906169,
                            "output_multiplier": 0.5773502691896257,
                            "attn_logit_softcapping": 30, "norm_topk_prob": false})",
     .traits = {.activation = Activation::kGatedGeluTanh, .has_post_norms = true},
     .gguf = {"grok"},
     .decoder = kLlamaStack,
     .router_names = kMlpGate,
     .expert_names = kMlpExperts,
     .dense_names = kDense},
    {.model_type = "switch_transformers",
     .parse_config = ParseT5Config,
     .config_defaults = R"({"vocab_size": 32128, "d_model": 768, "d_kv": 64, "d_ff": 2048,
                            "num_layers": 12, "num_decoder_layers": 12, "num_heads": 12,
                            "num_sparse_encoder_layers": 3, "num_sparse_decoder_layers": 3,
                            "num_experts": 8, "expert_capacity": 64, "layer_norm_epsilon": 1e-6,
                            "relative_attention_num_buckets": 32,
                            "relative_attention_max_distance": 128,
                            "pad_token_id": 0, "eos_token_id": 1})",
     .gguf = {"switch"},
     .encoder = &kT5Encoder,
     .decoder = kT5Decoder,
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
     .gguf = {"t5"},
     .encoder = &kT5Encoder,
     .decoder = kT5Decoder,
     .shared_embedding = "shared",
     .dense_names = kT5Dense},
};

}  // namespace

std::span<const Family> Families() { return kFamilies; }

const Family& FindFamily(const Json& config) {
  const std::string_view type = config["model_type"].String();
  const auto* family = std::ranges::find(kFamilies, type, &Family::model_type);
  if (family == std::end(kFamilies)) {
    Fail(Code::kUnsupported, "{} is '{}', an architecture that mx does not know; it runs: {}",
         config["model_type"].Where(), type,
         JoinNames(kFamilies, [](const Family& known) { return known.model_type; }));
  }
  return *family;
}

}  // namespace mx
