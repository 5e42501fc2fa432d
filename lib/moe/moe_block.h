#pragma once

#include <cstdint>
#include <span>

#include "backends/backend.h"
#include "moe/dispatcher.h"
#include "moe/expert_directory.h"
#include "moe/routing_record.h"

namespace mx {

// The sparse feed-forward block: route, dispatch, combine. One instance serves every layer.
class MoeBlock {
 public:
  MoeBlock(const MoeShape& shape, int64_t width, int64_t max_rows, Backend& backend,
           const ExpertDirectory& directory);

  void BeginPass(int64_t rows) { record_.Begin(rows); }

  // total += scale * MoE(in), for the listed rows. All rows are routed, for the record.
  void Run(const ExpertTable& table, int64_t layer, const Weights& router, Rows in,
           std::span<const int32_t> rows, float scale, Rows total);

  const RoutingRecord& record() const { return record_; }

 private:
  void RecordProbabilities(int64_t layer, Rows probabilities);

  Backend& backend_;
  Dispatcher dispatcher_;
  RoutingRecord record_;
  Rows router_logits_;
  Rows expert_outputs_;
};

}  // namespace mx
