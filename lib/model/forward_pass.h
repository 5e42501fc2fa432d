#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backends/backend.h"
#include "base/function_ref.h"
#include "base/memory.h"
#include "base/operation_timer.h"
#include "model/spec.h"
#include "model/trunk.h"
#include "moe/expert_directory.h"
#include "moe/moe_block.h"

namespace mx {

// The input of one pass through one stack: a row for each token, from any number of sequences.
struct Batch {
  // An encoder takes each source whole.
  bool for_encoder = false;
  std::vector<int32_t> tokens;
  std::vector<SequenceRows> sequences;
  // For a decoder that has an encoder: the same rows, with the pages of their sources.
  std::vector<SequenceRows> sources;
  // For an encoder: whether any source's pages are to be left ready for the decoder.
  bool feeds_decoder = false;
  // The rows whose output is wanted, in order: a decoder's logits, or an encoder's final state.
  std::vector<int32_t> wanted_rows;

  void Clear(bool encoder);
};

// The one forward pass, for encoders and decoders. One thread uses it at a time.
class ForwardPass {
 public:
  using KeepGoing = FunctionRef<bool()>;
  using TakeOutput = FunctionRef<void(int64_t row, std::span<const float> values)>;

  // A batch of more than `max_rows` takes its own workspace from the budget.
  ForwardPass(const ModelSpec& spec, Trunk trunk, int64_t max_rows, Backend& backend,
              const ExpertDirectory& directory, RankExchange* ranks, MemoryBudget& budget);

  // Returns false if `keep_going`, which is asked between blocks, says to stop.
  bool Run(const Batch& batch, KeepGoing keep_going, TakeOutput take_output);

  // Of the last pass.
  const RoutingRecord& routing() const { return moe_.record(); }

  // About how much memory a pass of `max_rows` works in.
  static int64_t WorkspaceBytes(const ModelSpec& spec, int64_t max_rows);

 private:
  struct Workspace {
    Workspace(const ModelSpec& spec, int64_t max_rows, Backend& backend);

    std::vector<int32_t> every_row;
    OwnedRows residual;
    OwnedRows normed;
    OwnedRows branch;
    OwnedRows rotations;
    OwnedRows queries;
    OwnedRows keys;
    OwnedRows values;
    OwnedRows attended;
    // Latent attention's queries in their bottleneck and by head, and its outputs by head.
    OwnedRows low_queries;
    OwnedRows head_queries;
    OwnedRows head_outputs;
    OwnedRows shared_gates;
    MoeWorkspace moe;
  };

  // What the steps of one pass share.
  struct Context {
    const Batch& batch;
    const Workspace& space;
    const Trunk::Stack& stack;
    Rows x;
  };

  bool RunIn(const Workspace& space, const Batch& batch, KeepGoing keep_going,
             TakeOutput take_output);
  void BeginRouting(const Context& pass, const ExpertTable& experts);
  void AddSelfAttention(const Context& pass, int64_t layer);
  void ProjectHeads(const Trunk::Attention& weights, Rows normed, const AttentionInputs& in);
  void ProjectIntoLatent(const Workspace& space, const Trunk::Attention& weights, Rows normed,
                         const AttentionInputs& in);
  void AddCrossAttention(const Context& pass, int64_t layer);
  void AddAttended(const Context& pass, const Trunk::Attention& weights);
  void AddFeedForward(const Context& pass, int64_t layer, std::span<const int32_t> rows);
  void AddExperts(const Context& pass, int64_t layer, std::span<const int32_t> rows);
  void AddDense(const Context& pass, const Trunk::Layer& weights, std::span<const int32_t> rows);
  void Norm(Rows in, const Weights& weight, Rows out);
  bool StoreForDecoder(const Context& pass, KeepGoing keep_going);
  bool Emit(const Context& pass, KeepGoing keep_going, TakeOutput take_output);
  Rows Output(const Context& pass, std::span<const int32_t> rows);

  const ModelSpec& spec_;
  Trunk trunk_;
  Backend& backend_;
  const ExpertDirectory& directory_;
  RankExchange* ranks_;
  MemoryBudget& budget_;
  MoeBlock moe_;
  Workspace workspace_;
  OwnedRows logits_;
  OperationTimer timer_;
};

}  // namespace mx
