#include "model/gguf_tensors.h"

#include <algorithm>
#include <functional>
#include <map>

#include "model/dialects.h"
#include "model/gguf_config.h"
#include "model/layer_binding.h"
#include "model/model_binding.h"

namespace mx {

// Binding made-up tensors in GGUF's spelling shows which of them each weight belongs to.
std::vector<TensorParts> ListForGguf(ModelSpec spec, const Json& config, ModelSources sources) {
  if (spec.family->gguf.pairing != Pairing::kHalves)
    SetPairing(Pairing::kNeighbours, spec, sources);
  const Family spelled = Spelled(*spec.family, Dialect::kGguf);
  spec.family = &spelled;
  spec.ties_head = !sources.head;
  spec.stacks_own_embeddings = true;
  std::vector<std::string> embeddings;
  if (sources.encoder.embedding)
    embeddings = {WeightName(spelled.encoder->embedding), WeightName(spelled.decoder.embedding)};
  Binder binder(DType::kF32, embeddings);
  const ModelSources places = BindModel(spec, binder);

  std::vector<TensorParts> tensors;
  std::map<const ByteSource*, size_t> index_of;
  for (const Binder::MadeUp& tensor : binder.made_up()) {
    index_of[tensor.bytes] = tensors.size();
    tensors.push_back({tensor.name, tensor.shape, {}});
  }
  std::vector<size_t> order;
  places.ForEachWeight([&](const MatrixSource& place, WeightFormat) {
    order.push_back(index_of[place.file.get()]);
  });
  auto next = order.begin();
  sources.ForEachWeight(
      [&](const MatrixSource& source, WeightFormat) { tensors[*next++].parts.push_back(source); });

  std::vector<float> divisors =
      PlainFrequencies(spec.rope_base, 2 * std::ssize(spec.rope_frequencies));
  if (divisors != spec.rope_frequencies && !KeepsConfigInGguf(spec, config)) {
    std::ranges::transform(divisors, spec.rope_frequencies, divisors.begin(), std::divides());
    tensors.push_back(
        {kRopeDivisors, {std::ssize(divisors)}, {MatrixOf(divisors, std::ssize(divisors))}});
  }
  return tensors;
}

}  // namespace mx
