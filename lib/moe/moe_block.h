#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "backends/backend.h"
#include "moe/capacity.h"
#include "moe/dispatcher.h"
#include "moe/expert_directory.h"
#include "moe/routing_record.h"

namespace mx {

struct Router {
  std::unique_ptr<Weights> matrix;
  // Usually null; see Routing.
  std::unique_ptr<Weights> bias;
  std::unique_ptr<Weights> choice_bias;
};

struct MoeWorkspace {
  MoeWorkspace(const MoeShape& shape, int64_t width, int64_t max_rows, Backend& backend)
      : router_logits(backend.AllocateRows(max_rows, shape.experts)),
        expert_outputs(backend.AllocateRows(max_rows * shape.experts_per_token, width)) {}

  OwnedRows router_logits;
  OwnedRows expert_outputs;
};

// What holds for every layer of one pass. All that it points to lasts as long as the pass.
struct MoePass {
  const ExpertTable* table = nullptr;
  const MoeWorkspace* workspace = nullptr;
  int64_t rows = 0;
  // The numbers of the model's layers that the pass goes through.
  int64_t first_number = 0;
  int64_t end_number = 0;
  Capacity capacity;
  // The rows that share a capacity. With none listed, all do.
  std::span<const SequenceRows> groups;
};

// The sparse feed-forward block: route, dispatch, combine. One instance serves every layer.
class MoeBlock {
 public:
  MoeBlock(const MoeShape& shape, Backend& backend, const ExpertDirectory& directory,
           RankExchange* ranks);

  void BeginPass(const MoePass& pass);

  // total += scale * MoE(in), for the listed rows. All rows are routed, for the record.
  void Run(int64_t layer_number, const Router& router, Rows in, std::span<const int32_t> rows,
           float scale, Rows total);

  // Completes the record, once the backend has finished.
  void EndPass();

  const RoutingRecord& record() const { return record_; }

 private:
  bool TryResident(int64_t layer, Routing routing, Rows in, float scale, Rows total);
  void RecordProbabilities(int64_t layer, std::span<const float> probabilities);
  void EnforceCapacity(std::span<Choice> choices);

  const MoeShape& shape_;
  Backend& backend_;
  RankExchange* ranks_;
  Dispatcher dispatcher_;
  RoutingRecord record_;
  MoePass pass_;
  std::vector<int32_t> served_;
  std::vector<float> probabilities_;
  // The layers that the backend has routed by itself, and the probabilities that it will deliver.
  std::vector<int64_t> resident_layers_;
  std::vector<std::vector<float>> resident_probabilities_;
};

}  // namespace mx
