#include "model/decoder.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

namespace mx {
namespace {

// Logits are as wide as the vocabulary, so they are made a few rows at a time.
constexpr int64_t kLogitRows = 48;

}  // namespace

Decoder::Decoder(const ModelSpec& spec, Trunk trunk, int64_t max_rows, Backend& backend,
                 const ExpertDirectory& directory)
    : spec_(spec),
      trunk_(std::move(trunk)),
      backend_(backend),
      directory_(directory),
      moe_(spec.moe, spec.hidden_size, max_rows, backend, directory),
      every_row_(max_rows),
      residual_(backend.AllocateRows(max_rows, spec.hidden_size)),
      normed_(backend.AllocateRows(max_rows, spec.hidden_size)),
      branch_(backend.AllocateRows(max_rows, spec.hidden_size)),
      rotations_(backend.AllocateRows(max_rows, spec.attention.head_size)),
      queries_(backend.AllocateRows(max_rows, spec.attention.heads * spec.attention.head_size)),
      keys_(backend.AllocateRows(max_rows, spec.attention.kv_heads * spec.attention.head_size)),
      values_(backend.AllocateRows(max_rows, keys_.width)),
      attended_(backend.AllocateRows(max_rows, queries_.width)),
      logits_(backend.AllocateRows(kLogitRows, spec.vocabulary)) {
  std::iota(every_row_.begin(), every_row_.end(), 0);
}

int64_t Decoder::WorkspaceBytes(const ModelSpec& spec, int64_t max_rows) {
  const AttentionShape& attention = spec.attention;
  const int64_t blocks = std::max<int64_t>(spec.moe.experts_per_token, 1);
  const int64_t per_row = 3 * spec.hidden_size +
                          2 * (attention.heads + attention.kv_heads) * attention.head_size +
                          blocks * (spec.ffn_size + spec.hidden_size);
  return (max_rows * per_row + kLogitRows * spec.vocabulary) * int64_t{sizeof(float)};
}

bool Decoder::Forward(const Batch& batch, KeepGoing keep_going, TakeLogits take_logits) {
  const Rows x = residual_.First(std::ssize(batch.tokens));
  const std::span<const int32_t> wanted = batch.wanted_rows;
  const std::span<const int32_t> all = std::span(every_row_).first(x.count);
  const std::shared_ptr<const ExpertTable> experts = directory_.Current();
  moe_.BeginPass(x.count);

  backend_.Embed(*trunk_.embedding, batch.tokens, spec_.embedding_scale, x);
  backend_.Rotations(batch.sequences, spec_.rope_frequencies, rotations_);
  for (int64_t layer = 0; layer < spec_.layers; ++layer) {
    if (!keep_going()) return false;
    AddAttention(batch, layer, x);
    if (!keep_going()) return false;
    // Only the logits read the last layer's output.
    AddFeedForward(*experts, layer, layer + 1 < spec_.layers ? all : wanted, x);
  }

  for (int64_t first = 0; first < std::ssize(wanted); first += kLogitRows) {
    if (!keep_going()) return false;
    const auto rows = wanted.subspan(first, std::min(kLogitRows, std::ssize(wanted) - first));
    const Rows logits = Logits(x, rows);
    for (int64_t i = 0; i < logits.count; ++i) take_logits(rows[i], logits.Row(i));
  }
  return true;
}

void Decoder::AddAttention(const Batch& batch, int64_t layer, Rows x) {
  const Trunk::Layer& weights = trunk_.layers[layer];
  const Rows normed = normed_.First(x.count);
  const Rows attended = attended_.First(x.count);
  const Rows branch = branch_.First(x.count);
  const AttentionInputs in = {batch.sequences, rotations_, queries_.First(x.count),
                              keys_.First(x.count), values_.First(x.count)};

  backend_.Norm(x, *weights.attention_norm, spec_.norm_epsilon, normed);
  backend_.Linear(normed, std::array{Projection{weights.query.get(), in.queries},
                                     Projection{weights.key.get(), in.keys},
                                     Projection{weights.value.get(), in.values}});
  backend_.Attend(spec_.attention, layer, in, attended);
  backend_.Linear(attended, std::array{Projection{weights.output.get(), branch}});
  backend_.Add(branch, spec_.residual_scale, x);
}

void Decoder::AddFeedForward(const ExpertTable& experts, int64_t layer,
                             std::span<const int32_t> rows, Rows x) {
  const Trunk::Layer& weights = trunk_.layers[layer];
  const Rows normed = normed_.First(x.count);

  backend_.Norm(x, *weights.ffn_norm, spec_.norm_epsilon, normed);
  if (weights.router) {
    moe_.Run(experts, layer, *weights.router, normed, rows, spec_.residual_scale, x);
  } else if (!rows.empty()) {
    const int64_t count = rows.back() + 1 - rows.front();
    const Rows branch = branch_.First(count);
    backend_.FeedForward(normed.Slice(rows.front(), count), *weights.dense, branch);
    backend_.Add(branch, spec_.residual_scale, x.Slice(rows.front(), count));
  }
}

Rows Decoder::Logits(Rows x, std::span<const int32_t> rows) {
  const Rows picked = branch_.First(std::ssize(rows));
  const Rows normed = normed_.First(picked.count);
  const Rows logits = logits_.First(picked.count);

  backend_.Gather(x, rows, picked);
  backend_.Norm(picked, *trunk_.final_norm, spec_.norm_epsilon, normed);
  backend_.Linear(normed, std::array{Projection{trunk_.head.get(), logits}});
  backend_.Scale(spec_.logit_scale, logits);
  return backend_.Read(logits);
}

}  // namespace mx
