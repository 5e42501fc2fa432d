#include "model/sources.h"

namespace mx {
namespace {

// Calls visit(source, format) for all that the model has. GGUF files are written in this order.
template <class Sources, class Visit>
void VisitWeights(Sources& sources, Visit visit) {
  const auto each = [&](WeightFormat format, auto&... matrices) {
    ((matrices ? visit(matrices, format) : void()), ...);
  };
  const auto block = [&](auto& block) {
    each(sources.format, block.gate, block.up, block.down);
    for (auto& bias : block.biases) each(WeightFormat::kStored, bias);
  };
  each(sources.format, sources.head);
  for (auto* stack : {&sources.encoder, &sources.decoder}) {
    each(sources.embedding_format, stack->embedding);
    each(WeightFormat::kStored, stack->bucket_bias, stack->final_norm);
    for (auto& layer : stack->layers) {
      for (auto* attention : {&layer.self_attention, &layer.cross_attention}) {
        for (auto* vector : AttentionSources::AllOf(*attention))
          each(WeightFormat::kStored, *vector);
        each(sources.format, attention->query_down, attention->query, attention->output);
        each(attention->key_format, attention->key);
        each(attention->value_format, attention->value);
        for (auto& head : attention->into_latent) each(sources.format, head);
        for (auto& head : attention->out_of_latent) each(sources.format, head);
      }
      each(WeightFormat::kStored, layer.ffn_norm, layer.router, layer.router_bias,
           layer.choice_bias, layer.shared_gate, layer.ffn_post_norm);
      block(layer.dense);
    }
  }
  for (auto& expert : sources.experts) block(expert.matrices);
}

}  // namespace

void ModelSources::ForEachWeight(FunctionRef<void(const MatrixSource&, WeightFormat)> visit) const {
  VisitWeights(*this, visit);
}

void ModelSources::ChangeEachWeight(FunctionRef<void(MatrixSource&)> change) {
  VisitWeights(*this, [&](MatrixSource& source, WeightFormat) { change(source); });
}

void ModelSources::ForEachAttention(FunctionRef<void(AttentionSources&)> visit) {
  for (StackSources* stack : {&encoder, &decoder}) {
    for (LayerSources& layer : stack->layers) {
      visit(layer.self_attention);
      if (layer.cross_attention.query) visit(layer.cross_attention);
    }
  }
}

}  // namespace mx
