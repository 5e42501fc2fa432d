#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "backends/types.h"
#include "base/pinned.h"

namespace mx {

// Attention is split at multiples of this, so results cannot depend on how a prompt was chunked.
constexpr int64_t kPagePositions = 64;

// The keys and values of kPagePositions positions in every layer, in the backend's own layout.
using KvPage = std::shared_ptr<std::byte>;

struct AttentionShape {
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  // How many positions a query sees, itself included. Zero means all before it.
  int64_t window = 0;
  float scale = 0;
  // The farthest distance that a distance bias lists.
  int64_t bias_reach = 0;

  int64_t FirstVisible(int64_t position) const {
    return window > 0 && position >= window ? position - window + 1 : 0;
  }
};

// The consecutive rows of a batch that belong to one sequence.
struct SequenceRows {
  int64_t first_row = 0;
  int64_t count = 0;
  int64_t first_position = 0;
  // Indexed by position / kPagePositions. Pages behind the window may be null.
  std::span<const KvPage> pages;
  // How many positions the pages hold, once these rows have stored theirs.
  int64_t key_count = 0;
};

// Rows of no width are left out: with no keys nothing is stored, and with no queries that is all.
struct AttentionInputs {
  std::span<const SequenceRows> sequences;
  // Otherwise a query sees every key of its sequence.
  bool causal = true;
  Rows rotations = {};
  // A vector: for each head, what to add to the score of a key that lies from -bias_reach to
  // bias_reach positions after the query. Its ends are level for a page, and hold for all beyond.
  const Weights* distance_bias = nullptr;
  Rows queries = {};
  Rows keys = {};
  Rows values = {};
};

struct Projection {
  const Weights* matrix;
  Rows out;
};

// One of the experts that the router picked for a row.
struct Choice {
  static constexpr int32_t kDropped = -2;

  int32_t expert = 0;
  // NaN if the row's router logits were not finite.
  float weight = 0;
  // The row of the experts' output that holds the result; negative if the expert was not run.
  int32_t slot = -1;

  // Whether the expert had no capacity for it.
  bool dropped() const { return slot == kDropped; }
};

// Runs the trunk of a model, in layer-sized operations. One thread uses it at a time, and may see
// results only through Read and Route. Rows live in the backend's memory.
//
// A row's result must not depend on which other rows are in the call.
class Backend : Pinned {
 public:
  virtual ~Backend() = default;

  virtual std::unique_ptr<Weights> LoadVector(const MatrixSource& source) = 0;
  virtual std::unique_ptr<Weights> LoadMatrix(const MatrixSource& source, WeightFormat format) = 0;
  virtual std::unique_ptr<Weights> LoadFeedForward(const FeedForwardSource& source,
                                                   WeightFormat format) = 0;
  // Neither may outlive the backend. Any thread may drop a page.
  virtual OwnedRows AllocateRows(int64_t count, int64_t width) = 0;
  virtual KvPage AllocateKvPage(const AttentionShape& shape) = 0;

  // out = scale * table[token]
  virtual void Embed(const Weights& table, std::span<const int32_t> tokens, float scale,
                     Rows out) = 0;
  // out = weight * in / sqrt(mean(in^2) + epsilon)
  virtual void Norm(Rows in, const Weights& weight, float epsilon, Rows out) = 0;
  // out = matrix in, for each projection
  virtual void Linear(Rows in, std::span<const Projection> projections) = 0;
  virtual void FeedForward(Rows in, const Weights& block, Rows out) = 0;
  // total += scale * in
  virtual void Add(Rows in, float scale, Rows total) = 0;
  // rows *= scale
  virtual void Scale(float scale, Rows rows) = 0;
  // out[i] = in[rows[i]]
  virtual void Gather(Rows in, std::span<const int32_t> rows, Rows out) = 0;

  // The cosines, then the sines, of each row's position times each frequency.
  virtual void Rotations(std::span<const SequenceRows> sequences,
                         std::span<const float> frequencies, Rows out) = 0;
  // Rotates queries and keys in place, stores keys and values, and attends.
  virtual void Attend(const AttentionShape& shape, int64_t layer, const AttentionInputs& in,
                      Rows out) = 0;

  // Turns logits, plus any bias, into probabilities in place, and picks the same number of experts
  // for each row, best first. Ties go to the lower index. With `normalize`, their weights sum to 1.
  virtual void Route(Rows logits, const Weights* bias, bool normalize,
                     std::span<Choice> choices) = 0;
  // total += scale * (the sum of weight * expert_outputs[slot], in the order of the choices)
  virtual void Combine(Rows expert_outputs, std::span<const Choice> choices, float scale,
                       Rows total) = 0;

  // The rows in host memory, valid until the next call.
  virtual Rows Read(Rows rows) = 0;
};

}  // namespace mx
