#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "backends/expert_device.h"
#include "base/function_ref.h"
#include "checkpoint/checkpoint.h"
#include "model/spec.h"

namespace mx {

struct AttentionSources {
  MatrixSource norm;
  MatrixSource query;
  MatrixSource key;
  MatrixSource value;
  MatrixSource output;
  WeightFormat key_format = WeightFormat::kStored;
  WeightFormat value_format = WeightFormat::kStored;
};

struct LayerSources {
  AttentionSources self_attention;
  AttentionSources cross_attention;
  MatrixSource ffn_norm;
  MatrixSource router;
  MatrixSource router_bias;
  FeedForwardSource dense;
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
  void ForEachAttention(FunctionRef<void(AttentionSources&)> visit);
};

// Finds every tensor that the spec calls for, checks its shape, and refuses any left over. The
// tensors settle one thing that a Switch config cannot say, so `spec` may lose its experts.
ModelSources BindSources(ModelSpec& spec, const Checkpoint& checkpoint);

// The same shapes with random values, in the type that the config names.
ModelSources AssumeSources(const ModelSpec& spec, const Json& config);

struct TensorParts {
  std::string name;
  Shape shape;
  // Its rows, from the first to the last.
  std::vector<MatrixSource> parts;
};

// The tensors that a GGUF file of this model has.
std::vector<TensorParts> ListForGguf(ModelSpec spec, ModelSources sources);

}  // namespace mx
