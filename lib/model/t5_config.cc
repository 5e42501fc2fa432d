#include <algorithm>
#include <cmath>
#include <format>
#include <string>

#include "base/error.h"
#include "model/config.h"

namespace mx {
namespace {

// T5 has no limit of its own, and an encoder's time grows with the square of its source.
constexpr int64_t kT5Context = 16384;
// Each head has a bias for each distance.
constexpr int64_t kMaxDistanceBiases = 1 << 20;

// `feed_forward_proj` gives defaults for the two keys that the model reads.
Activation ParseActivation(const Settings& settings) {
  constexpr std::string_view kGated = "gated-";
  const Json projection = settings["feed_forward_proj"];
  const std::string form = projection.StringOr("relu");
  const std::string implied = form == "gated-gelu"       ? "gelu_new"
                              : form.starts_with(kGated) ? form.substr(kGated.size())
                                                         : form;
  const std::string curve = settings["dense_act_fn"].StringOr(implied);
  if (!settings["is_gated_act"].BoolOr(form.starts_with(kGated))) {
    if (curve == "relu") return Activation::kRelu;
  } else if (curve == "gelu_new" || curve == "gelu_pytorch_tanh") {
    return Activation::kGatedGeluTanh;
  } else if (curve == "gelu") {
    return Activation::kGatedGelu;
  } else if (curve == "silu" || curve == "swish") {
    return Activation::kGatedSilu;
  }
  settings["dense_act_fn"].Or(projection).Or(settings["is_gated_act"]).RejectAsUnsupported();
}

// Every `step`th layer is sparse, from the second on; with a step of 1, all are.
void AddSparseLayers(const Settings& settings, std::string_view stack, int64_t first,
                     int64_t layers, ModelSpec& spec) {
  const Json stated = settings[std::format("{}_sparse_step", stack)];
  const int64_t count = settings[std::format("num_sparse_{}_layers", stack)].Integer(0, kMaxLayers);
  // Asked for none, transformers makes the step the layer count, which does give it one.
  const int64_t step =
      stated ? stated.Integer(0, kMaxLayers) : layers / std::max(count, int64_t{1});
  for (int64_t layer = 0; step > 0 && layer < layers; ++layer) {
    if (step != 1 && layer % step != 1) continue;
    spec.moe.layers.numbers.push_back(static_cast<int32_t>(first + layer));
    if (count == 0) spec.doubtful_sparse_layers.push_back(spec.moe.layers.numbers.back());
  }
}

void ParseSwitch(const Settings& settings, ModelSpec& spec) {
  MoeShape& moe = spec.moe;
  AddSparseLayers(settings, "encoder", 0, spec.encoder_layers, spec);
  AddSparseLayers(settings, "decoder", spec.encoder_layers, spec.attention.layers, spec);
  spec.stacks_own_embeddings = !spec.ties_head;
  if (moe.layers.size() == 0) return;
  if (const Json chosen = settings["num_selected_experts"]; chosen.NumberOr(1) != 1) {
    chosen.RejectAsUnsupported();
  }
  moe.experts = ParseExpertCount(settings["num_experts"], moe.layers.size());
  moe.experts_per_token = 1;
  moe.rule.normalizes = false;
  spec.has_router_bias = settings["router_bias"].BoolOr(false);
  spec.capacity.tokens = settings["expert_capacity"].Integer(0, INT32_MAX);
}

}  // namespace

void ParseT5Config(const Settings& settings, ModelSpec& spec) {
  settings["architectures"].ForEachItem([](const Json& name) {
    if (!name.String().ends_with("EncoderModel")) return;
    Fail(Code::kUnsupported,
         "{} is {}, an encoder saved without its decoder; mx needs the whole model, also for "
         "embeddings",
         name.Where(), name.String());
  });
  spec.hidden_size = settings["d_model"].Integer(1, kMaxWidth);
  spec.ffn_size = settings["d_ff"].Integer(1, kMaxWidth);
  spec.activation = ParseActivation(settings);
  spec.context_length = kT5Context;
  spec.norm_epsilon = Positive(settings["layer_norm_epsilon"]);
  spec.encoder_layers = settings["num_layers"].Integer(1, kMaxLayers);

  spec.buckets.count = settings["relative_attention_num_buckets"].Integer(4, 1024);
  AttentionShape& attention = spec.attention;
  attention.layers =
      settings["num_decoder_layers"].Or(settings["num_layers"]).Integer(1, kMaxLayers);
  attention.heads = attention.kv_heads = settings["num_heads"].Integer(1, kMaxHeads);
  attention.head_size = settings["d_kv"].Integer(1, kMaxHeadSize);
  attention.scale = 1;
  spec.buckets.max_distance = settings["relative_attention_max_distance"].Integer(
      spec.buckets.count / 2 + 1, std::min(kT5Context, kMaxDistanceBiases / attention.heads));
  attention.bias_reach = spec.buckets.reach();

  // transformers 5 saves every T5 as tied, and keeps the old meaning in a key of its own.
  spec.ties_head = settings["tie_word_embeddings"].BoolOr(true);
  if (settings["scale_decoder_outputs"].BoolOr(spec.ties_head)) {
    spec.logit_scale = 1 / std::sqrt(static_cast<float>(spec.hidden_size));
  }
  const Json start = settings["decoder_start_token_id"].Or(settings["pad_token_id"]);
  spec.decoder_start = static_cast<int32_t>(start.Integer(0, spec.vocabulary - 1));
  if (!spec.family->router_names.empty()) ParseSwitch(settings, spec);
}

}  // namespace mx
