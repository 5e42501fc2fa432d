#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backends/backend.h"
#include "base/function_ref.h"
#include "model/spec.h"
#include "model/trunk.h"
#include "moe/expert_directory.h"
#include "moe/moe_block.h"

namespace mx {

// The input of one forward pass: a row for each token, from any number of sequences.
struct Batch {
  std::vector<int32_t> tokens;
  std::vector<SequenceRows> sequences;
  // The rows whose logits are wanted, in order.
  std::vector<int32_t> wanted_rows;
};

// The decoder-only forward pass. One thread uses it at a time.
class Decoder {
 public:
  using KeepGoing = FunctionRef<bool()>;
  using TakeLogits = FunctionRef<void(int64_t row, std::span<const float> logits)>;

  Decoder(const ModelSpec& spec, Trunk trunk, int64_t max_rows, Backend& backend,
          const ExpertDirectory& directory);

  // Returns false if `keep_going`, which is asked between blocks, says to stop.
  bool Forward(const Batch& batch, KeepGoing keep_going, TakeLogits take_logits);

  // Of the last pass.
  const RoutingRecord& routing() const { return moe_.record(); }

  // About how much memory a pass of `max_rows` works in.
  static int64_t WorkspaceBytes(const ModelSpec& spec, int64_t max_rows);

 private:
  void AddAttention(const Batch& batch, int64_t layer, Rows x);
  void AddFeedForward(const ExpertTable& experts, int64_t layer, std::span<const int32_t> rows,
                      Rows x);
  Rows Logits(Rows x, std::span<const int32_t> rows);

  const ModelSpec& spec_;
  Trunk trunk_;
  Backend& backend_;
  const ExpertDirectory& directory_;
  MoeBlock moe_;

  std::vector<int32_t> every_row_;
  Rows residual_;
  Rows normed_;
  Rows branch_;
  Rows rotations_;
  Rows queries_;
  Rows keys_;
  Rows values_;
  Rows attended_;
  Rows logits_;
};

}  // namespace mx
