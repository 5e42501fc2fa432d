#pragma once

#include <memory>
#include <vector>

#include "backends/backend.h"
#include "model/sources.h"

namespace mx {

// All of a model's weights but its experts, loaded on a backend.
struct Trunk {
  struct Layer {
    std::unique_ptr<Weights> attention_norm;
    std::unique_ptr<Weights> query;
    std::unique_ptr<Weights> key;
    std::unique_ptr<Weights> value;
    std::unique_ptr<Weights> output;
    std::unique_ptr<Weights> ffn_norm;
    // One of these two.
    std::unique_ptr<Weights> router;
    std::unique_ptr<Weights> dense;
  };

  std::shared_ptr<Weights> embedding;
  std::vector<Layer> layers;
  std::unique_ptr<Weights> final_norm;
  std::shared_ptr<Weights> head;
};

Trunk LoadTrunk(const ModelSources& sources, Backend& backend, LoadProgress progress);

}  // namespace mx
