#include "model/families.h"

#include <algorithm>

#include "base/error.h"

namespace mx {
namespace {

constexpr FeedForwardNames kDense[] = {
    {"mlp.gate_proj.weight", "mlp.up_proj.weight", "mlp.down_proj.weight"}};

constexpr std::string_view kMixtralRouter[] = {"block_sparse_moe.gate.weight", "mlp.gate.weight"};
constexpr FeedForwardNames kMixtralExperts[] = {
    {"block_sparse_moe.experts.{}.w1.weight", "block_sparse_moe.experts.{}.w3.weight",
     "block_sparse_moe.experts.{}.w2.weight"},
    {"mlp.experts.gate_up_proj", "", "mlp.experts.down_proj"}};

constexpr std::string_view kGraniteRouter[] = {"block_sparse_moe.router.layer.weight",
                                               "block_sparse_moe.router.weight"};
constexpr FeedForwardNames kGraniteExperts[] = {
    {"block_sparse_moe.input_linear.weight", "", "block_sparse_moe.output_linear.weight"},
    {"block_sparse_moe.experts.gate_up_proj", "", "block_sparse_moe.experts.down_proj"}};

constexpr Family kFamilies[] = {
    {.model_type = "mixtral",
     .config_defaults = R"({"num_key_value_heads": 8, "max_position_embeddings": 131072,
                            "rms_norm_eps": 1e-5, "rope_theta": 1e6,
                            "num_local_experts": 8, "num_experts_per_tok": 2,
                            "eos_token_id": 2})",
     .reads_sliding_window = true,
     .router_names = kMixtralRouter,
     .feed_forward_names = kMixtralExperts},
    {.model_type = "mistral",
     .config_defaults = R"({"num_key_value_heads": 8, "max_position_embeddings": 131072,
                            "rms_norm_eps": 1e-6, "rope_theta": 1e4, "sliding_window": 4096,
                            "eos_token_id": 2})",
     .reads_sliding_window = true,
     .feed_forward_names = kDense},
    {.model_type = "llama",
     .config_defaults = R"({"max_position_embeddings": 2048, "rms_norm_eps": 1e-6,
                            "rope_theta": 1e4, "eos_token_id": 2})",
     .feed_forward_names = kDense},
    {.model_type = "granitemoe",
     .config_defaults = R"({"max_position_embeddings": 2048, "rms_norm_eps": 1e-6,
                            "rope_theta": 1e4, "num_local_experts": 8, "num_experts_per_tok": 2,
                            "embedding_multiplier": 1, "residual_multiplier": 1,
                            "attention_multiplier": 1, "logits_scaling": 1,
                            "eos_token_id": 2})",
     .reads_multipliers = true,
     .router_names = kGraniteRouter,
     .feed_forward_names = kGraniteExperts},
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
