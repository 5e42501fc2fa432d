#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "backends/expert_device.h"
#include "base/function_ref.h"
#include "checkpoint/checkpoint.h"
#include "model/spec.h"

namespace mx {

struct LayerSources {
  MatrixSource attention_norm;
  MatrixSource query;
  MatrixSource key;
  MatrixSource value;
  MatrixSource output;
  MatrixSource ffn_norm;
  MatrixSource router;      // sparse layers
  FeedForwardSource dense;  // the others
  WeightFormat key_format = WeightFormat::kStored;
  WeightFormat value_format = WeightFormat::kStored;
};

// Where each of a model's weights lies in its checkpoint, and what it is loaded as.
struct ModelSources {
  MatrixSource embedding;
  MatrixSource final_norm;
  std::optional<MatrixSource> head;  // unset if it is the embedding
  std::vector<LayerSources> layers;
  std::vector<ExpertSource> experts;

  // For every matrix that has no format of its own. Norms and routers always stay as stored.
  WeightFormat format = WeightFormat::kStored;
  WeightFormat embedding_format = WeightFormat::kStored;

  void ForEachWeight(FunctionRef<void(const MatrixSource&, WeightFormat)> visit) const;
};

// Finds every tensor that the spec calls for, checks its shape, and refuses any left over.
ModelSources BindSources(const ModelSpec& spec, const Checkpoint& checkpoint);

// The same shapes with no files behind them, in the type that the config names.
ModelSources AssumeSources(const ModelSpec& spec, const Json& config);

}  // namespace mx
