#include <algorithm>
#include <format>
#include <string>

#include "base/error.h"
#include "model/config.h"

namespace mx {
namespace {

constexpr int64_t kMaxExpertsPerToken = 64;

int64_t CountOr(const Json& count, int64_t absent, int64_t least, int64_t most) {
  return count ? count.Integer(least, most) : absent;
}

std::vector<int32_t> FindSparseLayers(const Settings& settings, int64_t layers) {
  const int64_t first = CountOr(settings.IfKnown("first_k_dense_replace"), 0, 0, INT32_MAX);
  const int64_t period = CountOr(settings.IfKnown("moe_layer_freq"), 1, 1, INT32_MAX);
  const int64_t step = CountOr(settings.IfKnown("decoder_sparse_step"), 1, 1, INT32_MAX);
  std::vector<bool> listed_as_dense(layers);
  settings.IfKnown("mlp_only_layers").ForEachItem([&](const Json& dense) {
    if (const int64_t number = dense.Integer(0, INT32_MAX); number < layers)
      listed_as_dense[number] = true;
  });
  std::vector<int32_t> numbers;
  for (int32_t number = 0; number < layers; ++number) {
    if (number >= first && number % period == 0 && (number + 1) % step == 0 &&
        !listed_as_dense[number])
      numbers.push_back(number);
  }
  return numbers;
}

void ParseGroups(const Settings& settings, MoeShape& moe) {
  const Json method = settings.IfKnown("topk_method");
  if (!moe.rule.sigmoid && method.StringOr("greedy") == "greedy") return;
  if (method.String() != (moe.rule.sigmoid ? "noaux_tc" : "group_limited_greedy")) {
    method.RejectAsUnsupported();
  }
  const Json count = settings["n_group"];
  const Json kept = settings["topk_group"];
  moe.rule.groups = static_cast<int32_t>(CountOr(count, 1, 1, kMaxRouterGroups));
  moe.rule.kept_groups = static_cast<int32_t>(CountOr(kept, 1, 1, moe.rule.groups));
  const int64_t size = moe.experts / moe.rule.groups;
  if (size * moe.rule.groups != moe.experts || (moe.rule.groups > 1 && size < 2)) {
    count.Reject(std::format("a count that splits {} experts into equal groups", moe.experts));
  }
  if (size * moe.rule.kept_groups < moe.experts_per_token) {
    kept.Reject(std::format("enough groups to hold a token's {} experts", moe.experts_per_token));
  }
}

void ParseRouter(const Settings& settings, ModelSpec& spec) {
  RouterRule& rule = spec.moe.rule;
  const Json scoring = settings.IfKnown("scoring_func");
  rule.sigmoid = scoring.StringOr("softmax") == "sigmoid";
  if (scoring && scoring.String() != settings.Default("scoring_func").String()) {
    scoring.RejectAsUnsupported();
  }
  if (settings.Knows("norm_topk_prob")) rule.normalizes = settings["norm_topk_prob"].BoolOr(false);
  // DeepSeek-V2's own code and transformers disagree on what this does.
  if (rule.normalizes && spec.has_latent() && !rule.sigmoid) {
    settings["norm_topk_prob"].RejectAsUnsupported();
  }
  if (settings.Knows("moe_normalize_expert_weights")) {
    const Json power = settings["moe_normalize_expert_weights"];
    if (power.NumberOr(1) != 1) power.RejectAsUnsupported();
    rule.normalizes = static_cast<bool>(power);
  }
  ParseGroups(settings, spec.moe);
  if (const Json scale = settings.IfKnown("routed_scaling_factor"))
    spec.moe.scale = Positive(scale);
  spec.has_router_bias = spec.family->traits.has_router_bias;
}

}  // namespace

void ParseExperts(const Settings& settings, ModelSpec& spec) {
  MoeShape& moe = spec.moe;
  moe.layers.numbers = FindSparseLayers(settings, spec.layers());
  if (moe.layers.size() == 0) return;
  moe.experts = ParseExpertCount(settings["num_experts"].Or(settings["num_local_experts"]),
                                 moe.layers.size());
  moe.experts_per_token =
      settings["num_experts_per_tok"].Integer(1, std::min(moe.experts, kMaxExpertsPerToken));
  ParseRouter(settings, spec);

  spec.ffn_size = CountOr(settings.IfKnown("moe_intermediate_size"), spec.ffn_size, 1, kMaxWidth);
  const int64_t shared =
      CountOr(settings.IfKnown("n_shared_experts"), 0, 0, kMaxWidth / spec.ffn_size);
  spec.shared_ffn_size = CountOr(settings.IfKnown("shared_expert_intermediate_size"),
                                 shared * spec.ffn_size, 1, kMaxWidth);
}

}  // namespace mx
