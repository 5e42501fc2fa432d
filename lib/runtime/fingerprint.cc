#include "runtime/fingerprint.h"

#include <algorithm>
#include <functional>

#include "base/digest.h"
#include "base/error.h"

namespace mx {

int64_t Fingerprint(const Blueprint& blueprint) {
  const ModelSpec& spec = blueprint.spec;
  Digest digest;
  digest.Add(Concat(spec.family->model_type, " ", static_cast<int>(spec.activation), " ",
                    spec.moe.experts_per_token, " ", spec.norm_epsilon, " ", spec.attention.window,
                    " ", spec.attention.scale, " ", spec.embedding_scale, " ", spec.residual_scale,
                    " ", spec.logit_scale, " ", JoinNames(spec.rope_frequencies, std::identity())));
  const RouterRule& rule = spec.moe.rule;
  if (!spec.has_encoder() && spec.family->gguf.architecture != "llama") {
    digest.Add(Concat(JoinNames(spec.windows, std::identity()), " ", spec.qkv_limit, " ",
                      spec.attention.score_cap, " ", spec.latent.turned_scale, " ", spec.moe.scale,
                      " ", rule.normalizes, " ", rule.groups, " ", rule.kept_groups));
  }
  if (spec.capacity.limited())
    digest.Add(Concat(spec.capacity.tokens.value_or(0), " ", spec.capacity.factor));
  blueprint.sources.ForEachWeight([&](const MatrixSource& source, WeightFormat) {
    std::string sample(std::min<int64_t>(source.bytes(), 256), '\0');
    source.file->Sample(source.offset + source.bytes() / 2 - std::ssize(sample) / 2,
                        std::as_writable_bytes(std::span(sample)));
    digest.Add(Concat(source.rows, "x", source.columns, static_cast<int>(source.type), sample));
  });
  return digest.value();
}

}  // namespace mx
