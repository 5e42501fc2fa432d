#include "runtime/fingerprint.h"

#include <algorithm>
#include <format>

#include "base/digest.h"
#include "base/error.h"

namespace mx {

// Saved sessions hold this, so the text that is hashed must never change. "g" is printf's format,
// with six digits.
int64_t Fingerprint(const Blueprint& blueprint) {
  const ModelSpec& spec = blueprint.spec;
  const auto rounded = [](float number) { return std::format("{:g}", number); };
  Digest digest;
  digest.Add(std::format("{} {} {} {:g} {} {:g} {:g} {:g} {:g} {}", spec.family->model_type,
                         static_cast<int>(spec.activation), spec.moe.experts_per_token,
                         spec.norm_epsilon, spec.attention.window, spec.attention.scale,
                         spec.embedding_scale, spec.residual_scale, spec.logit_scale,
                         JoinNames(spec.rope_frequencies, rounded)));
  const RouterRule& rule = spec.moe.rule;
  if (!spec.has_encoder() && spec.family->gguf.architecture != "llama") {
    digest.Add(std::format("{} {:g} {:g} {:g} {:g} {:d} {} {}", JoinNames(spec.windows),
                           spec.qkv_limit, spec.attention.score_cap, spec.latent.turned_scale,
                           spec.moe.scale, rule.normalizes, rule.groups, rule.kept_groups));
  }
  if (spec.capacity.limited())
    digest.Add(std::format("{} {:g}", spec.capacity.tokens.value_or(0), spec.capacity.factor));
  blueprint.sources.ForEachWeight([&](const MatrixSource& source, WeightFormat) {
    std::string sample(std::min<int64_t>(source.bytes(), 256), '\0');
    source.file->Sample(source.offset + source.bytes() / 2 - std::ssize(sample) / 2,
                        std::as_writable_bytes(std::span(sample)));
    digest.Add(std::format("{}x{}{}{}", source.rows, source.columns, static_cast<int>(source.type),
                           sample));
  });
  return digest.value();
}

}  // namespace mx
