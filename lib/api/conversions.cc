#include "api/conversions.h"

#include <ranges>

#include "api/edge.h"
#include "api/handles.h"
#include "backends/cpu/instruction_set.h"
#include "proto/stored.h"

namespace mx::api {
namespace {

RankOptions ToRankOptions(const mx_rank_options* options) {
  const mx_rank_options given = ReadStruct(options, "mx_rank_options");
  RankOptions result;
  result.rank = given.rank;
  result.count = given.count;
  if (given.rendezvous != nullptr) result.rendezvous = given.rendezvous;
  if (given.network_interface != nullptr) result.network_interface = given.network_interface;
  result.timeout = FromMilliseconds(std::max<int64_t>(given.timeout_milliseconds, -1));
  return result;
}

}  // namespace

ModelOptions ToModelOptions(const mx_model_options* options) {
  const mx_model_options given = ReadStruct(options, "mx_model_options");
  ModelOptions result;
  result.weights = CheckedEnum(given.weights, WeightFormat::kQ4, "weights");
  result.kv = CheckedEnum(given.kv, KvType::kQ8, "kv");
  result.threads = given.threads;
  result.max_batch_rows = given.max_batch_tokens;
  result.context_length = given.context_length;
  result.memory_limit = given.memory_limit;
  result.prefix_cache_bytes = given.prefix_cache_bytes;
  if (given.chat_template != nullptr) result.chat_template = given.chat_template;
  if (given.adapter != nullptr) result.adapter = given.adapter;
  result.expert_capacity = given.expert_capacity;
  result.capacity_factor = given.capacity_factor;
  result.random_weights = given.random_weights != 0;
  if (given.ranks != nullptr) result.ranks = ResolveRankOptions(ToRankOptions(given.ranks));
  if (given.devices != nullptr) result.devices = given.devices;
  if (given.expert_map != nullptr)
    result.expert_map = std::make_shared<proto::ExpertMap>(CopyOf(given.expert_map->map));
  if (given.progress != nullptr) {
    result.progress = [given](int64_t done, int64_t total) {
      return given.progress(given.progress_user_data, done, total) == 0;
    };
  }
  return result;
}

SamplingSettings ToSampling(const mx_sampling* sampling, const Model& model) {
  const mx_sampling given = ReadStruct(sampling, "mx_sampling");
  SamplingSettings settings = model.default_sampling();
  const bool narrows = given.top_k > 0 || (given.top_p != 0 && given.top_p != 1) || given.min_p > 0;
  if (narrows && settings.temperature == 0) settings.temperature = 1;
  if (given.temperature != 0) settings.temperature = given.temperature;
  if (given.greedy != 0) settings.temperature = 0;
  if (given.top_k != 0) settings.top_k = std::max(given.top_k, 0);
  if (given.top_p != 0) settings.top_p = given.top_p;
  if (given.min_p != 0) settings.min_p = given.min_p < 0 ? 0 : given.min_p;
  if (given.repetition_penalty != 0) settings.repetition_penalty = given.repetition_penalty;
  settings.presence_penalty = given.presence_penalty;
  settings.frequency_penalty = given.frequency_penalty;
  if (given.seed != 0 || given.seeded != 0) settings.seed = given.seed;
  if (given.max_tokens != 0) settings.max_tokens = std::max<int64_t>(given.max_tokens, 0);

  SamplingSettings::CheckCounts(given.bias_count, given.stop_token_count, given.stop_string_count);
  const auto tokens = Array(given.bias_tokens, given.bias_count, "bias_tokens");
  const auto values = Array(given.bias_values, given.bias_count, "bias_values");
  for (const auto [token, value] : std::views::zip(tokens, values))
    settings.biases.push_back({token, value});
  if (given.ignore_eos != 0) settings.stop_tokens.clear();
  for (const int32_t token : Array(given.stop_tokens, given.stop_token_count, "stop_tokens")) {
    settings.stop_tokens.push_back(token);
  }
  for (const mx_string& stop : Array(given.stop_strings, given.stop_string_count, "stop_strings")) {
    settings.stop_strings.emplace_back(Text(stop.data, stop.length, "a stop string"));
  }
  if (given.json_schema != nullptr) {
    settings.json_schema = given.json_schema;
    if (settings.json_schema.empty()) Fail(Code::kInvalidArgument, "json_schema is empty");
  }
  return settings;
}

TextOptions ToTextOptions(uint32_t flags) {
  constexpr uint32_t kBosFlags = MX_TEXT_ADD_BOS | MX_TEXT_NO_BOS;
  if ((flags & ~(kBosFlags | MX_TEXT_PARSE_CONTROL)) != 0 || (flags & kBosFlags) == kBosFlags) {
    Fail(Code::kInvalidArgument, "the text flags {} are unknown or contradict each other", flags);
  }
  TextOptions options;
  if ((flags & kBosFlags) != 0) options.add_bos = (flags & MX_TEXT_ADD_BOS) != 0;
  options.parse_control = (flags & MX_TEXT_PARSE_CONTROL) != 0;
  return options;
}

mx_model_info ToInfo(const Blueprint& blueprint, int threads) {
  const ModelSpec& spec = blueprint.spec;
  const ModelSizes& sizes = blueprint.sizes;
  const std::optional<RankOptions>& ranks = blueprint.options.ranks;
  return {.struct_size = sizeof(mx_model_info),
          .family = spec.family->model_type,
          .instruction_set = cpu::InstructionSet(),
          .layers = spec.layers(),
          .hidden_size = spec.hidden_size,
          .ffn_size = spec.ffn_size,
          .heads = spec.attention.heads,
          .kv_heads = spec.attention.kv_heads,
          .head_size = spec.attention.head_size,
          .experts = spec.moe.experts,
          .experts_per_token = spec.moe.experts_per_token,
          .vocabulary_size = spec.vocabulary,
          .context_length = spec.context_length,
          .sliding_window = spec.attention.window,
          .total_parameters = sizes.total_parameters,
          .active_parameters = sizes.active_parameters,
          .stored_bytes = sizes.stored_bytes,
          .weight_bytes = sizes.weight_bytes,
          .workspace_bytes = sizes.workspace_bytes,
          .kv_bytes_per_token = sizes.kv_bytes_per_token,
          .threads = threads,
          .encoder_layers = spec.encoder_layers,
          .sparse_layers = spec.moe.layers.size(),
          .expert_capacity = spec.capacity.tokens.value_or(-1),
          .rank = ranks ? ranks->rank : 0,
          .rank_count = ranks ? ranks->count : 1,
          .minimum_memory_bytes = sizes.minimum_bytes};
}

mx_token ToToken(const Token& token) {
  return {.struct_size = sizeof(mx_token),
          .id = token.id,
          .logprob = token.logprob,
          .text = token.text.data(),
          .text_length = std::ssize(token.text),
          .finish = static_cast<int64_t>(token.finish),
          .reasoning = token.reasoning.data(),
          .reasoning_length = std::ssize(token.reasoning)};
}

}  // namespace mx::api
