#pragma once

#include <memory>
#include <vector>

#include "backends/backend.h"
#include "model/sources.h"
#include "moe/moe_block.h"

namespace mx {

// All of a model's weights but its experts, loaded on a backend. What a model lacks is null.
struct Trunk {
  // As AttentionSources.
  struct Attention : AttentionVectors<std::unique_ptr<Weights>> {
    std::unique_ptr<Weights> query;
    std::unique_ptr<Weights> key;
    std::unique_ptr<Weights> value;
    std::unique_ptr<Weights> output;
    std::unique_ptr<Weights> query_down;
    std::vector<std::unique_ptr<Weights>> into_latent;
    std::vector<std::unique_ptr<Weights>> out_of_latent;
  };

  struct Layer {
    Attention self_attention;
    Attention cross_attention;
    std::unique_ptr<Weights> ffn_norm;
    // A dense layer has no router. A sparse one may have a dense block too, as its shared expert.
    Router router;
    std::unique_ptr<Weights> dense;
    std::unique_ptr<Weights> shared_gate;
    std::unique_ptr<Weights> ffn_post_norm;
  };

  struct Stack {
    // In the whole model, of its first layer.
    int64_t first_number = 0;
    std::shared_ptr<Weights> embedding;
    std::unique_ptr<Weights> distance_bias;
    std::vector<Layer> layers;
    std::unique_ptr<Weights> final_norm;
  };

  Stack encoder;
  Stack decoder;
  std::shared_ptr<Weights> head;
};

Trunk LoadTrunk(const ModelSpec& spec, const ModelSources& sources, Backend& backend,
                LoadProgress progress);

}  // namespace mx
