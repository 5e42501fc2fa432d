#include "moe/moe_block.h"

#include <cmath>

namespace mx {

MoeBlock::MoeBlock(const MoeShape& shape, int64_t width, int64_t max_rows, Backend& backend,
                   const ExpertDirectory& directory)
    : backend_(backend),
      dispatcher_(shape, directory.devices()),
      record_(shape, std::ssize(directory.devices())),
      router_logits_(backend.AllocateRows(max_rows, shape.experts)),
      expert_outputs_(backend.AllocateRows(max_rows * shape.experts_per_token, width)) {}

void MoeBlock::Run(const ExpertTable& table, int64_t layer, const Weights& router, Rows in,
                   std::span<const int32_t> rows, float scale, Rows total) {
  const std::span<Choice> choices = record_.choices(layer);
  const Projection logits = {&router, router_logits_.First(in.count)};
  backend_.Linear(in, {&logits, 1});
  backend_.Route(logits.out, choices);
  RecordProbabilities(layer, backend_.Read(logits.out));
  dispatcher_.Run(table, layer, in, rows, choices, expert_outputs_, record_.work());
  backend_.Combine(expert_outputs_, choices, scale, total);
}

void MoeBlock::RecordProbabilities(int64_t layer, Rows probabilities) {
  double* sums = record_.probability_sums(layer);
  for (int64_t row = 0; row < probabilities.count; ++row) {
    if (std::isnan(record_.choices(layer, row)[0].weight)) continue;
    for (int64_t e = 0; e < probabilities.width; ++e) sums[e] += probabilities[row][e];
  }
}

}  // namespace mx
