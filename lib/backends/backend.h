#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "backends/choice.h"
#include "backends/types.h"
#include "base/pinned.h"

namespace mx {

// The keys and values of kPagePositions positions in every layer, as KvLayout describes.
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
  // If set, no values are stored: a position's are the first so many numbers of its key.
  int64_t latent_size = 0;
  // If set, a scaled score s becomes score_cap * tanh(s / score_cap).
  float score_cap = 0;

  int64_t value_size() const { return latent_size > 0 ? latent_size : head_size; }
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
  // They turn the last so many numbers of each head.
  Rows rotations = {};
  // A vector: for each head, what to add to the score of a key that lies from -bias_reach to
  // bias_reach positions after the query. Its ends are level for a page, and hold for all beyond.
  const Weights* distance_bias = nullptr;
  // A vector: for each head, a score that joins the softmax unscaled, and has no value.
  const Weights* sinks = nullptr;
  Rows queries = {};
  Rows keys = {};
  Rows values = {};
};

struct NormRule {
  float epsilon = 0;
  // Whether the mean is subtracted first.
  bool centers = false;
};

struct Projection {
  const Weights* matrix;
  Rows out;
  // Its inputs must not be rounded for speed, as a router's must not.
  bool exact = false;
};

struct RouterRule {
  // Whether a row's weights are scaled to sum to 1.
  bool normalizes = true;
  // Experts are weighed by the sigmoid of their logits, not by the softmax.
  bool sigmoid = false;
  // Experts come only from the best of these equal groups. A group counts as its best expert or,
  // with `sigmoid`, as its best two together.
  int32_t groups = 1;
  int32_t kept_groups = 1;
};

// Turns logits, plus any bias, into probabilities, and picks the same number of experts for each
// row, best first. Ties go to the lower index. The logits may be overwritten.
struct Routing {
  Rows logits;
  const Weights* bias = nullptr;
  // Added to the experts' weights for choosing among them, and for nothing else.
  const Weights* choice_bias = nullptr;
  RouterRule rule;
  // The results, in host memory. The probabilities are [row][expert], with no padding, and sum
  // to 1.
  std::span<Choice> choices;
  std::span<float> probabilities;
};

// With more, grouping rows by expert is worth a trip to the host.
constexpr int64_t kMaxResidentRows = 16;

// A sparse layer whose experts are all weights of the backend itself.
struct ResidentLayer {
  Routing routing;
  std::span<const Weights* const> experts;
  Rows in;
  Rows expert_outputs;
  float scale = 1;
  Rows total;
};

// Runs the trunk of a model, in layer-sized operations. One thread uses it at a time. Rows live in
// the backend's memory, with the stride of RowStride. Operations may only be queued: host arguments
// are copied at once, but weights, rows and pages must last until Finish or Abandon.
//
// A row's result must not depend on the values in other rows.
class Backend : Pinned {
 public:
  virtual ~Backend() = default;

  virtual bool on_host() const = 0;

  virtual std::unique_ptr<Weights> LoadVector(const MatrixSource& source) = 0;
  virtual std::unique_ptr<Weights> LoadMatrix(const MatrixSource& source, WeightFormat format) = 0;
  virtual std::unique_ptr<Weights> LoadFeedForward(const FeedForwardSource& source,
                                                   WeightFormat format) = 0;
  // Neither may outlive the backend. Any thread may take or drop a page.
  virtual OwnedRows AllocateRows(int64_t count, int64_t width) = 0;
  virtual KvPage AllocateKvPage(const AttentionShape& shape) = 0;
  // Any thread may call these too, on a page that no queued operation writes. They wait.
  virtual void ReadKvPage(const KvPage& page, std::span<std::byte> host) = 0;
  virtual void WriteKvPage(std::span<const std::byte> host, const KvPage& page) = 0;

  // out = scale * table[token]
  virtual void Embed(const Weights& table, std::span<const int32_t> tokens, float scale,
                     Rows out) = 0;
  // out = weight * in / sqrt(mean(in^2) + epsilon), for each head. They may be the same.
  virtual void Norm(Heads in, const Weights& weight, NormRule rule, Heads out) = 0;
  // out = matrix in, for each projection
  virtual void Linear(Rows in, std::span<const Projection> projections) = 0;
  // Each head has its own matrix, and they are alike in shape and type.
  virtual void LinearByHead(Heads in, std::span<const std::unique_ptr<Weights>> matrices,
                            Heads out) = 0;
  virtual void FeedForward(Rows in, const Weights& block, Rows out) = 0;
  // total += scale * in
  virtual void Add(Rows in, float scale, Rows total) = 0;
  // total += sigmoid(gate) * in, with one gate for each row
  virtual void AddGated(Rows in, Rows gates, Rows total) = 0;
  // rows = clamp(rows + bias, -limit, limit). A null bias and a limit of 0 are left out.
  virtual void Shift(const Weights* bias, float limit, Rows rows) = 0;
  // out = scale * in
  virtual void CopyHeads(Heads in, float scale, Heads out) = 0;
  // rows *= scale, where 0 clears a NaN too
  virtual void Scale(float scale, Rows rows) = 0;
  // out[i] = in[rows[i]]
  virtual void Gather(Rows in, std::span<const int32_t> rows, Rows out) = 0;
  // out[rows[i]] = in[i]
  virtual void Scatter(Rows in, std::span<const int32_t> rows, Rows out) = 0;

  // The cosines, then the sines, of each row's position times each frequency.
  virtual void Rotations(std::span<const SequenceRows> sequences,
                         std::span<const float> frequencies, Rows out) = 0;
  // Rotates queries and keys, which it may overwrite, stores keys and values, and attends.
  virtual void Attend(const AttentionShape& shape, int64_t layer, const AttentionInputs& in,
                      Rows out) = 0;

  // Its results are there when it returns.
  virtual void Route(const Routing& routing) = 0;
  // total += scale * (the sum of weight * expert_outputs[slot], in the order of the choices)
  virtual void Combine(Rows expert_outputs, std::span<const Choice> choices, float scale,
                       Rows total) = 0;
  // Routes, runs the experts and combines with no trip to the host, where the results arrive only
  // with Finish or Read. Returns false, having done nothing, if that is not this backend's way.
  virtual bool TryMixResident(const ResidentLayer& /*layer*/) { return false; }

  // Finishes, and gives the rows in host memory. They are valid until the next Read.
  virtual Rows Read(Rows rows) = 0;
  virtual void Write(Rows host_rows, Rows out) = 0;
  // Waits for all that is queued, and throws if any of it failed.
  virtual void Finish() {}
  // Drops what has not started, and waits for the rest.
  virtual void Abandon() noexcept {}
};

// However its scope ends, leaves nothing queued that could outlive what it refers to.
class QueueScope : Pinned {
 public:
  explicit QueueScope(Backend& backend) : backend_(backend) {}
  ~QueueScope() { backend_.Abandon(); }

 private:
  Backend& backend_;
};

}  // namespace mx
