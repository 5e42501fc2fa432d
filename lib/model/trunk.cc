#include "model/trunk.h"

namespace mx {

Trunk LoadTrunk(const ModelSources& sources, Backend& backend, LoadProgress progress) {
  const auto counted = [&](std::unique_ptr<Weights> weights, const auto& source) {
    progress(source.bytes());
    return weights;
  };
  const auto vector = [&](const MatrixSource& source) {
    return counted(backend.LoadVector(source), source);
  };
  const auto matrix = [&](const MatrixSource& source, WeightFormat format) {
    return counted(backend.LoadMatrix(source, format), source);
  };

  Trunk trunk;
  trunk.embedding = matrix(sources.embedding, sources.embedding_format);
  trunk.head = sources.head ? matrix(*sources.head, sources.format) : trunk.embedding;
  trunk.final_norm = vector(sources.final_norm);
  for (const LayerSources& source : sources.layers) {
    Trunk::Layer& layer = trunk.layers.emplace_back();
    layer.attention_norm = vector(source.attention_norm);
    layer.query = matrix(source.query, sources.format);
    layer.key = matrix(source.key, source.key_format);
    layer.value = matrix(source.value, source.value_format);
    layer.output = matrix(source.output, sources.format);
    layer.ffn_norm = vector(source.ffn_norm);
    if (source.router.rows > 0) {
      layer.router = matrix(source.router, WeightFormat::kStored);
    } else {
      layer.dense = counted(backend.LoadFeedForward(source.dense, sources.format), source.dense);
    }
  }
  return trunk;
}

}  // namespace mx
