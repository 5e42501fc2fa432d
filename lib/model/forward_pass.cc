#include "model/forward_pass.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "base/error.h"

namespace mx {
namespace {

// Logits are as wide as the vocabulary, so they are made a few rows at a time.
constexpr int64_t kOutputRows = 48;

}  // namespace

void Batch::Clear(bool encoder) {
  for_encoder = encoder;
  feeds_decoder = false;
  tokens.clear();
  sequences.clear();
  sources.clear();
  wanted_rows.clear();
}

ForwardPass::Workspace::Workspace(const ModelSpec& spec, int64_t max_rows, Backend& backend)
    : every_row(max_rows),
      residual(backend.AllocateRows(max_rows, spec.hidden_size)),
      normed(backend.AllocateRows(max_rows, spec.hidden_size)),
      branch(backend.AllocateRows(max_rows, spec.hidden_size)),
      rotations(backend.AllocateRows(max_rows, 2 * std::ssize(spec.rope_frequencies))),
      queries(backend.AllocateRows(max_rows, spec.attention.heads * spec.attention.head_size)),
      keys(backend.AllocateRows(max_rows, spec.attention.kv_heads * spec.attention.head_size)),
      values(backend.AllocateRows(max_rows, keys.width)),
      attended(backend.AllocateRows(max_rows, queries.width)),
      moe(spec.moe, spec.hidden_size, max_rows, backend) {
  std::iota(every_row.begin(), every_row.end(), 0);
}

ForwardPass::ForwardPass(const ModelSpec& spec, Trunk trunk, int64_t max_rows, Backend& backend,
                         const ExpertDirectory& directory, RankExchange* ranks,
                         MemoryBudget& budget)
    : spec_(spec),
      trunk_(std::move(trunk)),
      backend_(backend),
      directory_(directory),
      ranks_(ranks),
      budget_(budget),
      moe_(spec.moe, backend, directory, ranks),
      workspace_(spec, max_rows, backend),
      logits_(backend.AllocateRows(kOutputRows, spec.vocabulary)) {
  backend.Finish();
}

int64_t ForwardPass::WorkspaceBytes(const ModelSpec& spec, int64_t max_rows) {
  const AttentionShape& attention = spec.attention;
  const int64_t blocks = std::max<int64_t>(spec.moe.experts_per_token, 1);
  const int64_t per_row = 3 * spec.hidden_size +
                          2 * (attention.heads + attention.kv_heads) * attention.head_size +
                          blocks * (spec.ffn_size + spec.hidden_size);
  return (max_rows * per_row + kOutputRows * spec.vocabulary) * int64_t{sizeof(float)};
}

bool ForwardPass::Run(const Batch& batch, KeepGoing keep_going, TakeOutput take_output) {
  const RankExchange::Turn turn(ranks_);
  const int64_t rows = std::ssize(batch.tokens);
  const bool decodes = !batch.for_encoder && rows == std::ssize(batch.sequences);
  const OperationTimer::Pass timed(
      timer_, decodes ? OperationTimer::Phase::kDecode : OperationTimer::Phase::kPrefill);
  if (rows <= workspace_.residual.count) return RunIn(workspace_, batch, keep_going, take_output);
  const MemoryBudget::Lease lease =
      budget_.Take(backend_.on_host() ? WorkspaceBytes(spec_, rows) : 0,
                   Concat("encoding a source of ", rows, " tokens"));
  return RunIn(Workspace(spec_, rows, backend_), batch, keep_going, take_output);
}

bool ForwardPass::RunIn(const Workspace& space, const Batch& batch, KeepGoing keep_going,
                        TakeOutput take_output) {
  const Trunk::Stack& stack = batch.for_encoder ? trunk_.encoder : trunk_.decoder;
  const Context pass = {batch, space, stack, space.residual.First(std::ssize(batch.tokens))};
  const int64_t layers = std::ssize(stack.layers);
  const std::span<const int32_t> wanted = batch.wanted_rows;
  const std::span<const int32_t> all = std::span(space.every_row).first(pass.x.count);
  const std::shared_ptr<const ExpertTable> experts = directory_.Current();
  const QueueScope queued(backend_);
  moe_.BeginPass(
      {.table = experts.get(),
       .workspace = &space.moe,
       .rows = pass.x.count,
       .first_number = stack.first_number,
       .end_number = stack.first_number + layers,
       .capacity = batch.for_encoder == spec_.has_encoder() ? spec_.capacity : Capacity(),
       .groups = batch.for_encoder ? batch.sequences : std::span<const SequenceRows>()});

  backend_.Embed(*stack.embedding, batch.tokens, spec_.embedding_scale, pass.x);
  if (space.rotations.width > 0) {
    backend_.Rotations(batch.sequences, spec_.rope_frequencies, space.rotations);
  }
  OperationTimer::Lap("embedding");
  for (int64_t layer = 0; layer < layers; ++layer) {
    if (!keep_going()) return false;
    AddSelfAttention(pass, layer);
    if (!batch.sources.empty()) AddCrossAttention(pass, layer);
    if (!keep_going()) return false;
    // Only the logits read a decoder's last layer.
    AddFeedForward(pass, layer, batch.for_encoder || layer + 1 < layers ? all : wanted);
  }
  if (batch.feeds_decoder && !StoreForDecoder(pass, keep_going)) return false;

  const int64_t stride = std::min(kOutputRows, pass.x.count);
  for (int64_t first = 0; first < std::ssize(wanted); first += stride) {
    if (!keep_going()) return false;
    const auto rows = wanted.subspan(first, std::min(stride, std::ssize(wanted) - first));
    const Rows output = backend_.Read(Output(pass, rows));
    for (int64_t i = 0; i < output.count; ++i) take_output(rows[i], output.Row(i));
  }
  backend_.Finish();
  moe_.EndPass();
  OperationTimer::Lap("logits");
  return true;
}

void ForwardPass::AddSelfAttention(const Context& pass, int64_t layer) {
  const auto& [batch, space, stack, x] = pass;
  const Trunk::Attention& weights = stack.layers[layer].self_attention;
  const Rows normed = space.normed.First(x.count);
  const AttentionInputs in = {.sequences = batch.sequences,
                              .causal = !batch.for_encoder,
                              .rotations = space.rotations,
                              .distance_bias = stack.distance_bias.get(),
                              .queries = space.queries.First(x.count),
                              .keys = space.keys.First(x.count),
                              .values = space.values.First(x.count)};

  backend_.Norm(x, *weights.norm, spec_.norm_epsilon, normed);
  OperationTimer::Lap("norms and sums");
  backend_.Linear(normed, std::array{Projection{weights.query.get(), in.queries},
                                     Projection{weights.key.get(), in.keys},
                                     Projection{weights.value.get(), in.values}});
  OperationTimer::Lap("projections");
  // An encoder is done with a layer's keys at once, so all its layers share one place in the pages.
  backend_.Attend(spec_.attention, batch.for_encoder ? 0 : layer, in,
                  space.attended.First(x.count));
  AddAttended(pass, weights);
}

void ForwardPass::AddCrossAttention(const Context& pass, int64_t layer) {
  const auto& [batch, space, stack, x] = pass;
  const Trunk::Attention& weights = stack.layers[layer].cross_attention;
  const Rows normed = space.normed.First(x.count);
  const AttentionInputs in = {
      .sequences = batch.sources, .causal = false, .queries = space.queries.First(x.count)};

  backend_.Norm(x, *weights.norm, spec_.norm_epsilon, normed);
  OperationTimer::Lap("norms and sums");
  backend_.Linear(normed, std::array{Projection{weights.query.get(), in.queries}});
  OperationTimer::Lap("projections");
  backend_.Attend(spec_.attention, layer, in, space.attended.First(x.count));
  AddAttended(pass, weights);
}

void ForwardPass::AddAttended(const Context& pass, const Trunk::Attention& weights) {
  OperationTimer::Lap("attention");
  const Rows branch = pass.space.branch.First(pass.x.count);
  backend_.Linear(pass.space.attended.First(pass.x.count),
                  std::array{Projection{weights.output.get(), branch}});
  OperationTimer::Lap("projections");
  backend_.Add(branch, spec_.residual_scale, pass.x);
}

void ForwardPass::AddFeedForward(const Context& pass, int64_t layer,
                                 std::span<const int32_t> rows) {
  const auto& [batch, space, stack, x] = pass;
  const Trunk::Layer& weights = stack.layers[layer];
  const Rows normed = space.normed.First(x.count);

  backend_.Norm(x, *weights.ffn_norm, spec_.norm_epsilon, normed);
  OperationTimer::Lap("norms and sums");
  if (!weights.dense) {
    moe_.Run(stack.first_number + layer, weights.router, normed, rows, spec_.residual_scale, x);
  } else if (!rows.empty()) {
    const int64_t count = rows.back() + 1 - rows.front();
    const Rows branch = space.branch.First(count);
    backend_.FeedForward(normed.Slice(rows.front(), count), *weights.dense, branch);
    OperationTimer::Lap("dense feed-forward");
    backend_.Add(branch, spec_.residual_scale, x.Slice(rows.front(), count));
  }
}

// Leaves in each source's pages the keys and values that the decoder's layers will attend to.
bool ForwardPass::StoreForDecoder(const Context& pass, KeepGoing keep_going) {
  const auto& [batch, space, stack, x] = pass;
  const Rows encoded = space.normed.First(x.count);
  const AttentionInputs in = {.sequences = batch.sequences,
                              .keys = space.keys.First(x.count),
                              .values = space.values.First(x.count)};

  backend_.Norm(x, *stack.final_norm, spec_.norm_epsilon, encoded);
  for (int64_t layer = 0; layer < spec_.attention.layers; ++layer) {
    if (!keep_going()) return false;
    const Trunk::Attention& weights = trunk_.decoder.layers[layer].cross_attention;
    backend_.Linear(encoded, std::array{Projection{weights.key.get(), in.keys},
                                        Projection{weights.value.get(), in.values}});
    backend_.Attend(spec_.attention, layer, in, {});
    OperationTimer::Lap("projections");
  }
  return true;
}

Rows ForwardPass::Output(const Context& pass, std::span<const int32_t> rows) {
  const Rows picked = pass.space.branch.First(std::ssize(rows));
  const Rows normed = pass.space.normed.First(picked.count);
  backend_.Gather(pass.x, rows, picked);
  backend_.Norm(picked, *pass.stack.final_norm, spec_.norm_epsilon, normed);
  if (pass.batch.for_encoder) return normed;

  const Rows logits = logits_.First(picked.count);
  backend_.Linear(normed, std::array{Projection{trunk_.head.get(), logits}});
  backend_.Scale(spec_.logit_scale, logits);
  return logits;
}

}  // namespace mx
