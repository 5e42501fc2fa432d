#include "model/spec.h"

#include <algorithm>

#include "base/error.h"
#include "checkpoint/quantized_tensors.h"
#include "model/config.h"
#include "moe/placement.h"
#include "text/added_tokens.h"

namespace mx {

namespace {

// The object that holds the end of a path such as "a.b", and that end.
std::pair<Json, std::string_view> Follow(Json holder, std::string_view path) {
  for (size_t dot = path.find('.'); dot != std::string_view::npos; dot = path.find('.')) {
    holder = holder[path.substr(0, dot)];
    path.remove_prefix(dot + 1);
  }
  return {holder, path};
}

}  // namespace

Settings::Settings(const Json& config, const Family& family)
    : config_(config),
      defaults_(Json::Parse(family.config_defaults, family.model_type)),
      aliases_(Json::Parse(family.config_aliases, family.model_type)) {}

Json Settings::operator[](std::string_view key) const {
  if (const Json path = aliases_[key]) {
    const auto [holder, name] = Follow(config_, path.String());
    if (holder.Has(name) || (!config_.Has(key) && !defaults_.Has(key))) return holder[name];
  }
  return config_.Has(key) || !defaults_.Has(key) ? config_[key] : defaults_[key];
}

Json Settings::Aliased(std::string_view key) const {
  if (!aliases_[key]) return aliases_[key];
  const auto [holder, name] = Follow(config_, aliases_[key].String());
  return holder[name];
}

float Positive(const Json& value) {
  const double number = value.Number();
  if (number < 1e-30 || number > 1e30) value.Reject("a positive number");
  return static_cast<float>(number);
}

int64_t ParseExpertCount(const Json& count, int64_t sparse_layers) {
  return count.Integer(1, std::min(kMaxExperts, kMaxExpertsInAll / sparse_layers));
}

ModelSpec ParseSpec(const Json& config) {
  ModelSpec spec;
  spec.family = &FindFamily(config);
  const Settings settings(config, *spec.family);
  CheckQuantization(settings["quantization_config"]);
  spec.vocabulary = settings["vocab_size"].Integer(1, int64_t{kMaxTokenId} + 1);
  spec.end_tokens = ParseTokenIds(settings["eos_token_id"]);
  spec.family->parse_config(settings, spec);
  if (spec.dense_ffn_size == 0) spec.dense_ffn_size = spec.ffn_size;
  spec.moe.layers.model_layers = spec.layers();
  return spec;
}

void ModelSpec::CheckToken(int32_t id) const {
  if (id >= 0 && id < vocabulary) return;
  Fail(Code::kInvalidArgument, "token id ", id, " is out of range: the vocabulary has ids 0 to ",
       vocabulary - 1);
}

std::vector<int32_t> ParseTokenIds(const Json& ids) {
  if (ids && !ids.IsArray()) return {ParseTokenId(ids)};
  std::vector<int32_t> tokens;
  ids.ForEachItem([&](const Json& id) { tokens.push_back(ParseTokenId(id)); });
  return tokens;
}

}  // namespace mx
