#include "model/spec.h"

#include "base/error.h"
#include "checkpoint/quantized_tensors.h"
#include "model/config.h"
#include "text/added_tokens.h"

namespace mx {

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
  Fail(Code::kInvalidArgument, "token id {} is out of range: the vocabulary has ids 0 to {}", id,
       vocabulary - 1);
}

std::vector<int32_t> ParseTokenIds(const Json& ids) {
  if (ids && !ids.IsArray()) return {ParseTokenId(ids)};
  std::vector<int32_t> tokens;
  ids.ForEachItem([&](const Json& id) { tokens.push_back(ParseTokenId(id)); });
  return tokens;
}

}  // namespace mx
