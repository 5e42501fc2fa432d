#include "model/forward_pass.h"

#include <algorithm>
#include <array>
#include <format>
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
      values(backend.AllocateRows(max_rows, spec.has_latent() ? 0 : keys.width)),
      attended(backend.AllocateRows(max_rows, spec.attention.heads * spec.attention.value_size())),
      low_queries(backend.AllocateRows(max_rows, spec.latent.query_rank)),
      head_queries(backend.AllocateRows(
          max_rows, spec.has_latent() ? spec.attention.heads * spec.query_size() : 0)),
      head_outputs(backend.AllocateRows(max_rows, spec.attention.heads * spec.latent.value_size)),
      shared_gates(backend.AllocateRows(max_rows, 1)),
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
  const int64_t per_row =
      3 * spec.hidden_size + 2 * (attention.heads + attention.kv_heads) * attention.head_size +
      (spec.has_latent() ? attention.heads * (spec.query_size() + spec.output_size()) : 0) +
      blocks * (spec.ffn_size + spec.hidden_size) + spec.shared_ffn_size;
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
                   std::format("encoding a source of {} tokens", rows));
  return RunIn(Workspace(spec_, rows, backend_), batch, keep_going, take_output);
}

bool ForwardPass::RunIn(const Workspace& space, const Batch& batch, KeepGoing keep_going,
                        TakeOutput take_output) {
  const Trunk::Stack& stack = batch.for_encoder ? trunk_.encoder : trunk_.decoder;
  const Context pass = {batch, space, stack, space.residual.First(std::ssize(batch.tokens))};
  const int64_t layers = std::ssize(stack.layers);
  const std::span<const int32_t> all = std::span(space.every_row).first(pass.x.count);
  const std::shared_ptr<const ExpertTable> experts = directory_.Current();
  const QueueScope queued(backend_);
  BeginRouting(pass, *experts);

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
    AddFeedForward(pass, layer, batch.for_encoder || layer + 1 < layers ? all : batch.wanted_rows);
  }
  if (batch.feeds_decoder && !StoreForDecoder(pass, keep_going)) return false;
  if (!Emit(pass, keep_going, take_output)) return false;
  backend_.Finish();
  moe_.EndPass();
  OperationTimer::Lap("logits");
  return true;
}

void ForwardPass::BeginRouting(const Context& pass, const ExpertTable& experts) {
  const auto& [batch, space, stack, x] = pass;
  moe_.BeginPass(
      {.table = &experts,
       .workspace = &space.moe,
       .rows = x.count,
       .first_number = stack.first_number,
       .end_number = stack.first_number + std::ssize(stack.layers),
       .capacity = batch.for_encoder == spec_.has_encoder() ? spec_.capacity : Capacity(),
       .groups = batch.for_encoder ? batch.sequences : std::span<const SequenceRows>()});
}

bool ForwardPass::Emit(const Context& pass, KeepGoing keep_going, TakeOutput take_output) {
  const std::span<const int32_t> wanted = pass.batch.wanted_rows;
  const int64_t stride = std::min(kOutputRows, pass.x.count);
  for (int64_t first = 0; first < std::ssize(wanted); first += stride) {
    if (!keep_going()) return false;
    const auto rows = wanted.subspan(first, std::min(stride, std::ssize(wanted) - first));
    const Rows output = backend_.Read(Output(pass, rows));
    for (int64_t i = 0; i < output.count; ++i) take_output(rows[i], output.Row(i));
  }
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
                              .sinks = weights.sinks.get(),
                              .queries = space.queries.First(x.count),
                              .keys = space.keys.First(x.count),
                              .values = space.values.First(x.count)};

  Norm(x, *weights.norm, normed);
  OperationTimer::Lap("norms and sums");
  spec_.has_latent() ? ProjectIntoLatent(space, weights, normed, in)
                     : ProjectHeads(weights, normed, in);
  OperationTimer::Lap("projections");
  AttentionShape shape = spec_.attention;
  if (!spec_.windows.empty()) shape.window = spec_.windows[layer];
  // An encoder is done with a layer's keys at once, so all its layers share one place in the pages.
  backend_.Attend(shape, batch.for_encoder ? 0 : layer, in, space.attended.First(x.count));
  AddAttended(pass, weights);
}

void ForwardPass::ProjectHeads(const Trunk::Attention& weights, Rows normed,
                               const AttentionInputs& in) {
  backend_.Linear(normed, std::array{Projection{weights.query.get(), in.queries},
                                     Projection{weights.key.get(), in.keys},
                                     Projection{weights.value.get(), in.values}});
  const auto finish = [&](Rows rows, const Weights* bias, const Weights* norm) {
    if (norm == nullptr) return backend_.Shift(bias, spec_.qkv_limit, rows);
    const bool each = spec_.family->traits.head_norm == Traits::kEachHead;
    const Heads heads = Heads::Of(rows, each ? rows.width / spec_.attention.head_size : 1);
    backend_.Shift(bias, 0, rows);
    backend_.Norm(heads, *norm, {spec_.norm_epsilon}, heads);
    backend_.Shift(nullptr, spec_.qkv_limit, rows);
  };
  finish(in.queries, weights.query_bias.get(), weights.query_norm.get());
  finish(in.keys, weights.key_bias.get(), weights.key_norm.get());
  finish(in.values, weights.value_bias.get(), nullptr);
}

void ForwardPass::ProjectIntoLatent(const Workspace& space, const Trunk::Attention& weights,
                                    Rows normed, const AttentionInputs& in) {
  constexpr NormRule kLatentNorm = {1e-6F};  // whatever the config's
  const int64_t heads = spec_.attention.heads;
  const int64_t plain = spec_.latent.plain_size;
  const int64_t size = spec_.attention.latent_size;
  const Rows low = space.low_queries.First(normed.count);
  const Rows by_head = space.head_queries.First(normed.count);
  const Projection query = {weights.query.get(), by_head};
  backend_.Linear(normed,
                  std::array{weights.query_down ? Projection{weights.query_down.get(), low} : query,
                             Projection{weights.key.get(), in.keys}});
  if (weights.query_down) {
    backend_.Norm(Heads::Of(low), *weights.query_norm, kLatentNorm, Heads::Of(low));
    backend_.Linear(low, {&query, 1});
  }
  const Heads latent = Heads::Of(in.keys, 1, 0, size);
  backend_.Norm(latent, *weights.key_norm, kLatentNorm, latent);
  backend_.LinearByHead(Heads::Of(by_head, heads, 0, plain), weights.into_latent,
                        Heads::Of(in.queries, heads, 0, size));
  backend_.CopyHeads(Heads::Of(by_head, heads, plain, spec_.turned_size()),
                     spec_.latent.turned_scale,
                     Heads::Of(in.queries, heads, size, spec_.turned_size()));
}

void ForwardPass::AddCrossAttention(const Context& pass, int64_t layer) {
  const auto& [batch, space, stack, x] = pass;
  const Trunk::Attention& weights = stack.layers[layer].cross_attention;
  const Rows normed = space.normed.First(x.count);
  const AttentionInputs in = {
      .sequences = batch.sources, .causal = false, .queries = space.queries.First(x.count)};

  Norm(x, *weights.norm, normed);
  OperationTimer::Lap("norms and sums");
  backend_.Linear(normed, std::array{Projection{weights.query.get(), in.queries}});
  OperationTimer::Lap("projections");
  backend_.Attend(spec_.attention, layer, in, space.attended.First(x.count));
  AddAttended(pass, weights);
}

void ForwardPass::AddAttended(const Context& pass, const Trunk::Attention& weights) {
  OperationTimer::Lap("attention");
  const Rows branch = pass.space.branch.First(pass.x.count);
  Rows attended = pass.space.attended.First(pass.x.count);
  if (spec_.has_latent()) {
    const Rows by_head = pass.space.head_outputs.First(pass.x.count);
    backend_.LinearByHead(Heads::Of(attended, spec_.attention.heads), weights.out_of_latent,
                          Heads::Of(by_head, spec_.attention.heads));
    attended = by_head;
  }
  backend_.Linear(attended, std::array{Projection{weights.output.get(), branch}});
  OperationTimer::Lap("projections");
  backend_.Shift(weights.output_bias.get(), 0, branch);
  if (weights.post_norm) Norm(branch, *weights.post_norm, branch);
  backend_.Add(branch, spec_.residual_scale, pass.x);
}

void ForwardPass::AddFeedForward(const Context& pass, int64_t layer,
                                 std::span<const int32_t> rows) {
  const Trunk::Layer& weights = pass.stack.layers[layer];
  Norm(pass.x, *weights.ffn_norm, pass.space.normed.First(pass.x.count));
  OperationTimer::Lap("norms and sums");
  if (weights.dense && !rows.empty()) AddDense(pass, weights, rows);
  if (weights.router.matrix) AddExperts(pass, layer, rows);
}

void ForwardPass::AddExperts(const Context& pass, int64_t layer, std::span<const int32_t> rows) {
  const auto& [batch, space, stack, x] = pass;
  const Trunk::Layer& weights = stack.layers[layer];
  const Rows normed = space.normed.First(x.count);
  const int64_t number = stack.first_number + layer;
  if (!weights.ffn_post_norm)
    return moe_.Run(number, weights.router, normed, rows, spec_.residual_scale, x);
  const Rows branch = space.branch.First(x.count);
  backend_.Scale(0, branch);
  moe_.Run(number, weights.router, normed, rows, 1, branch);
  Norm(branch, *weights.ffn_post_norm, branch);
  backend_.Add(branch, spec_.residual_scale, x);
}

void ForwardPass::AddDense(const Context& pass, const Trunk::Layer& weights,
                           std::span<const int32_t> rows) {
  const int64_t count = rows.back() + 1 - rows.front();
  const Rows normed = pass.space.normed.Slice(rows.front(), count);
  const Rows branch = pass.space.branch.First(count);
  const Rows x = pass.x.Slice(rows.front(), count);
  backend_.FeedForward(normed, *weights.dense, branch);
  OperationTimer::Lap("dense feed-forward");
  if (!weights.shared_gate) return backend_.Add(branch, spec_.residual_scale, x);
  const Projection gates = {weights.shared_gate.get(), pass.space.shared_gates.First(count),
                            /*exact=*/true};
  backend_.Linear(normed, {&gates, 1});
  backend_.AddGated(branch, gates.out, x);
}

void ForwardPass::Norm(Rows in, const Weights& weight, Rows out) {
  backend_.Norm(Heads::Of(in), weight, {spec_.norm_epsilon, spec_.family->traits.centers_norms},
                Heads::Of(out));
}

// Leaves in each source's pages the keys and values that the decoder's layers will attend to.
bool ForwardPass::StoreForDecoder(const Context& pass, KeepGoing keep_going) {
  const auto& [batch, space, stack, x] = pass;
  const Rows encoded = space.normed.First(x.count);
  const AttentionInputs in = {.sequences = batch.sequences,
                              .keys = space.keys.First(x.count),
                              .values = space.values.First(x.count)};

  Norm(x, *stack.final_norm, encoded);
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
  Norm(picked, *pass.stack.final_norm, normed);
  if (pass.batch.for_encoder) return normed;

  const Rows logits = logits_.First(picked.count);
  backend_.Linear(normed, std::array{Projection{trunk_.head.get(), logits}});
  backend_.Scale(spec_.logit_scale, logits);
  return logits;
}

}  // namespace mx
