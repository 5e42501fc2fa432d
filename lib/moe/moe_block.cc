#include "moe/moe_block.h"

#include <algorithm>
#include <cmath>
#include <mdspan>

#include "base/operation_timer.h"

namespace mx {

MoeBlock::MoeBlock(const MoeShape& shape, Backend& backend, const ExpertDirectory& directory,
                   RankExchange* ranks)
    : shape_(shape),
      backend_(backend),
      ranks_(ranks),
      dispatcher_(shape, backend, directory.devices(), ranks),
      record_(shape, std::ssize(directory.devices())),
      served_(shape.experts),
      resident_probabilities_(shape.layers.size()) {}

void MoeBlock::BeginPass(const MoePass& pass) {
  pass_ = pass;
  resident_layers_.clear();
  probabilities_.resize(pass.rows * shape_.experts);
  record_.Begin(pass.rows, shape_.layers.IndexFrom(pass.first_number),
                shape_.layers.IndexFrom(pass.end_number));
}

void MoeBlock::Run(int64_t layer_number, const Router& router, Rows in,
                   std::span<const int32_t> rows, float scale, Rows total) {
  const int64_t layer = shape_.layers.IndexFrom(layer_number);
  const std::span<Choice> choices = record_.choices(layer);
  const Rows outputs = pass_.workspace->expert_outputs;
  const Projection logits = {router.matrix.get(), pass_.workspace->router_logits.First(in.count),
                             /*exact=*/true};
  const Routing routing = {logits.out,  router.bias.get(), router.choice_bias.get(),
                           shape_.rule, choices,           probabilities_};
  scale *= shape_.scale;
  backend_.Linear(in, {&logits, 1});
  if (!TryResident(layer, routing, in, scale, total)) {
    backend_.Route(routing);
    RecordProbabilities(layer, probabilities_);
    if (pass_.capacity.limited()) EnforceCapacity(choices);
    OperationTimer::Lap("router");
    dispatcher_.Run(*pass_.table, layer, in, rows, choices, outputs.First(std::ssize(choices)),
                    record_.work());
    OperationTimer::Lap("experts");
    backend_.Combine(outputs, choices, scale, total);
  }
  if (ranks_ != nullptr) ranks_->ServeIfCalled();
}

bool MoeBlock::TryResident(int64_t layer, Routing routing, Rows in, float scale, Rows total) {
  const std::vector<const Weights*>& experts = pass_.table->resident[layer];
  if (experts.empty() || pass_.capacity.limited() || in.count > kMaxResidentRows) return false;
  resident_probabilities_[layer].resize(probabilities_.size());
  routing.probabilities = resident_probabilities_[layer];
  if (!backend_.TryMixResident(
          {routing, experts, in, pass_.workspace->expert_outputs, scale, total})) {
    return false;
  }
  resident_layers_.push_back(layer);
  record_.work()[pass_.table->at(layer, 0)[0].device].rows += std::ssize(routing.choices);
  return true;
}

void MoeBlock::EndPass() {
  for (const int64_t layer : resident_layers_)
    RecordProbabilities(layer, resident_probabilities_[layer]);
}

void MoeBlock::RecordProbabilities(int64_t layer, std::span<const float> probabilities) {
  double* sums = record_.probability_sums(layer);
  const std::mdspan by_row(probabilities.data(), record_.rows(), shape_.experts);
  for (int64_t row = 0; row < record_.rows(); ++row) {
    if (std::isnan(record_.choices(layer, row)[0].weight)) continue;
    for (int64_t e = 0; e < shape_.experts; ++e) sums[e] += by_row[row, e];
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
