#include "model/trunk.h"

namespace mx {

Trunk LoadTrunk(const ModelSources& sources, WeightFormat format, Backend& backend,
                LoadProgress progress) {
  const auto counted = [&](std::unique_ptr<Weights> weights, const auto& source) {
    progress(source.bytes());
    return weights;
  };
  const auto vector = [&](const MatrixSource& source) {
    return counted(backend.LoadVector(source), source);
  };
  const auto matrix = [&](const MatrixSource& source) {
    return counted(backend.LoadMatrix(source, format), source);
  };

  Trunk trunk;
  trunk.embedding = matrix(sources.embedding);
  trunk.head = sources.head ? matrix(*sources.head) : trunk.embedding;
  trunk.final_norm = vector(sources.final_norm);
  for (const LayerSources& source : sources.layers) {
    Trunk::Layer& layer = trunk.layers.emplace_back();
    layer.attention_norm = vector(source.attention_norm);
    layer.query = matrix(source.query);
    layer.key = matrix(source.key);
    layer.value = matrix(source.value);
    layer.output = matrix(source.output);
    layer.ffn_norm = vector(source.ffn_norm);
    if (source.router.rows > 0) {
      layer.router =
          counted(backend.LoadMatrix(source.router, WeightFormat::kStored), source.router);
    } else {
      layer.dense = counted(backend.LoadFeedForward(source.dense, format), source.dense);
    }
  }
  return trunk;
}

}  // namespace mx
