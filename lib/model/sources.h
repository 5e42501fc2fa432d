#pragma once

#include <array>
#include <vector>

#include "backends/expert_device.h"
#include "base/function_ref.h"
#include "model/spec.h"

namespace mx {

// As sources, or loaded. Most models have only the first.
template <class Vector>
struct AttentionVectors {
  Vector norm;
  Vector query_bias;
  Vector key_bias;
  Vector value_bias;
  Vector output_bias;
  // In latent attention, these are of the queries' bottleneck and of the latent.
  Vector query_norm;
  Vector key_norm;
  Vector sinks;
  Vector post_norm;

  template <class Self>
  static auto AllOf(Self& self) {
    return std::array{&self.norm,       &self.query_bias,  &self.key_bias,
                      &self.value_bias, &self.output_bias, &self.query_norm,
                      &self.key_norm,   &self.sinks,       &self.post_norm};
  }
};

struct AttentionSources : AttentionVectors<MatrixSource> {
  MatrixSource query;
  MatrixSource key;
  MatrixSource value;
  MatrixSource output;
  // For latent attention, where `key` gives the latent. The last two are by head.
  MatrixSource query_down;
  std::vector<MatrixSource> into_latent;
  std::vector<MatrixSource> out_of_latent;
  WeightFormat key_format = WeightFormat::kStored;
  WeightFormat value_format = WeightFormat::kStored;
};

struct LayerSources {
  AttentionSources self_attention;
  AttentionSources cross_attention;
  MatrixSource ffn_norm;
  MatrixSource router;
  MatrixSource router_bias;
  MatrixSource choice_bias;
  // In a sparse layer, the shared expert.
  FeedForwardSource dense;
  MatrixSource shared_gate;
  MatrixSource ffn_post_norm;
};

struct StackSources {
  MatrixSource embedding;  // an encoder's is empty if it is the decoder's
  MatrixSource bucket_bias;
  MatrixSource final_norm;
  std::vector<LayerSources> layers;
};

// Where each of a model's weights lies in its checkpoint, and what it is loaded as. What the model
// lacks is empty.
struct ModelSources {
  StackSources encoder;
  StackSources decoder;
  MatrixSource head;  // empty if it is the decoder's embedding
  // Each sparse layer's in turn.
  std::vector<ExpertSource> experts;

  // For every matrix that has no format of its own. Norms and routers always stay as stored.
  WeightFormat format = WeightFormat::kStored;
  WeightFormat embedding_format = WeightFormat::kStored;

  void ForEachWeight(FunctionRef<void(const MatrixSource&, WeightFormat)> visit) const;
  void ChangeEachWeight(FunctionRef<void(MatrixSource&)> change);
  void ForEachAttention(FunctionRef<void(AttentionSources&)> visit);
};

}  // namespace mx
