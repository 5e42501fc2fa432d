#include "model/trunk.h"

#include <ranges>

#include "model/distance_bias.h"

namespace mx {
namespace {

class TrunkLoader {
 public:
  TrunkLoader(const ModelSpec& spec, const ModelSources& sources, Backend& backend,
              LoadProgress progress)
      : spec_(spec), sources_(sources), backend_(backend), progress_(progress) {}

  Trunk Load() {
    Trunk trunk;
    trunk.decoder = LoadStack(sources_.decoder, /*causal=*/true);
    trunk.decoder.first_number = spec_.encoder_layers;
    trunk.encoder = LoadStack(sources_.encoder, /*causal=*/false);
    if (!trunk.encoder.embedding) trunk.encoder.embedding = trunk.decoder.embedding;
    trunk.head = Matrix(sources_.head, sources_.format);
    if (!trunk.head) trunk.head = trunk.decoder.embedding;
    return trunk;
  }

 private:
  std::unique_ptr<Weights> Counted(std::unique_ptr<Weights> weights, int64_t bytes) {
    progress_(bytes);
    return weights;
  }

  std::unique_ptr<Weights> Vector(const MatrixSource& source) {
    return source ? Counted(backend_.LoadVector(source), source.bytes()) : nullptr;
  }

  std::unique_ptr<Weights> Matrix(const MatrixSource& source, WeightFormat format) {
    return source ? Counted(backend_.LoadMatrix(source, format), source.bytes()) : nullptr;
  }

  Trunk::Attention LoadAttention(const AttentionSources& source) {
    Trunk::Attention attention;
    const auto vectors = AttentionSources::AllOf(source);
    for (const auto& [loaded, stored] :
         std::views::zip(Trunk::Attention::AllOf(attention), vectors))
      *loaded = Vector(*stored);
    attention.query_down = Matrix(source.query_down, sources_.format);
    attention.query = Matrix(source.query, sources_.format);
    attention.key = Matrix(source.key, source.key_format);
    attention.value = Matrix(source.value, source.value_format);
    attention.output = Matrix(source.output, sources_.format);
    for (const auto& [into, out_of] : std::views::zip(source.into_latent, source.out_of_latent)) {
      attention.into_latent.push_back(Matrix(into, sources_.format));
      attention.out_of_latent.push_back(Matrix(out_of, sources_.format));
    }
    return attention;
  }

  Trunk::Layer LoadLayer(const LayerSources& source) {
    Trunk::Layer layer;
    layer.self_attention = LoadAttention(source.self_attention);
    layer.cross_attention = LoadAttention(source.cross_attention);
    layer.ffn_norm = Vector(source.ffn_norm);
    layer.router = {Matrix(source.router, WeightFormat::kStored), Vector(source.router_bias),
                    Vector(source.choice_bias)};
    layer.shared_gate = Matrix(source.shared_gate, WeightFormat::kStored);
    layer.ffn_post_norm = Vector(source.ffn_post_norm);
    if (source.dense.up) {
      layer.dense =
          Counted(backend_.LoadFeedForward(source.dense, sources_.format), source.dense.bytes());
    }
    return layer;
  }

  Trunk::Stack LoadStack(const StackSources& source, bool causal) {
    Trunk::Stack stack;
    stack.embedding = Matrix(source.embedding, sources_.embedding_format);
    if (source.bucket_bias) {
      const MatrixSource by_distance =
          SpellOutByDistance(source.bucket_bias, spec_.buckets, causal);
      stack.distance_bias = Counted(backend_.LoadVector(by_distance), source.bucket_bias.bytes());
    }
    for (const LayerSources& layer : source.layers) stack.layers.push_back(LoadLayer(layer));
    stack.final_norm = Vector(source.final_norm);
    return stack;
  }

  const ModelSpec& spec_;
  const ModelSources& sources_;
  Backend& backend_;
  LoadProgress progress_;
};

}  // namespace

Trunk LoadTrunk(const ModelSpec& spec, const ModelSources& sources, Backend& backend,
                LoadProgress progress) {
  return TrunkLoader(spec, sources, backend, progress).Load();
}

}  // namespace mx
