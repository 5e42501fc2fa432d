#include "moe/moe_block.h"

#include <cmath>

namespace mx {

MoeBlock::MoeBlock(const MoeShape& shape, Backend& backend, const ExpertDirectory& directory)
    : shape_(shape),
      backend_(backend),
      dispatcher_(shape, directory.devices()),
      record_(shape, std::ssize(directory.devices())),
      served_(shape.experts) {}

void MoeBlock::BeginPass(const MoePass& pass) {
  pass_ = pass;
  record_.Begin(pass.rows, shape_.layers.IndexFrom(pass.first_number),
                shape_.layers.IndexFrom(pass.end_number));
}

void MoeBlock::Run(int64_t layer_number, const Router& router, Rows in,
                   std::span<const int32_t> rows, float scale, Rows total) {
  const int64_t layer = shape_.layers.IndexFrom(layer_number);
  const std::span<Choice> choices = record_.choices(layer);
  const Rows outputs = pass_.workspace->expert_outputs;
  const Projection logits = {router.matrix.get(), pass_.workspace->router_logits.First(in.count)};
  backend_.Linear(in, {&logits, 1});
  backend_.Route(logits.out, router.bias.get(), shape_.normalizes_weights, choices);
  RecordProbabilities(layer, backend_.Read(logits.out));
  if (pass_.capacity.limited()) EnforceCapacity(choices);
  dispatcher_.Run(*pass_.table, layer, in, rows, choices, outputs, record_.work());
  backend_.Combine(outputs, choices, scale, total);
}

void MoeBlock::RecordProbabilities(int64_t layer, Rows probabilities) {
  double* sums = record_.probability_sums(layer);
  for (int64_t row = 0; row < probabilities.count; ++row) {
    if (std::isnan(record_.choices(layer, row)[0].weight)) continue;
    for (int64_t e = 0; e < probabilities.width; ++e) sums[e] += probabilities[row][e];
  }
}

void MoeBlock::EnforceCapacity(std::span<Choice> choices) {
  const int64_t per_row = shape_.experts_per_token;
  if (pass_.groups.empty()) DropOverflow(pass_.capacity, choices, per_row, served_);
  for (const SequenceRows& group : pass_.groups) {
    DropOverflow(pass_.capacity, choices.subspan(group.first_row * per_row, group.count * per_row),
                 per_row, served_);
  }
}

}  // namespace mx
