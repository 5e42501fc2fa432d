#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backends/layout.h"
#include "checkpoint/checkpoint.h"
#include "model/sources.h"
#include "model/spec.h"
#include "proto/stored.h"
#include "runtime/rank_options.h"

namespace mx {

// Zero and empty mean the default.
struct ModelOptions {
  const char* WeightsName() const {
    return std::array{"stored", "q8", "q4"}.at(static_cast<size_t>(weights));
  }

  WeightFormat weights = WeightFormat::kStored;
  KvType kv = KvType::kF16;
  int threads = 0;
  int64_t max_batch_rows = 0;
  int64_t context_length = 0;
  int64_t memory_limit = 0;
  // Negative: none.
  int64_t prefix_cache_bytes = 0;
  std::string chat_template;
  std::string adapter;
  // Negative: no limit.
  int64_t expert_capacity = 0;
  double capacity_factor = 0;
  bool random_weights = false;
  std::optional<RankOptions> ranks;
  std::string devices;
  // Shared, because copying a message is not safe; see proto/lists.h.
  std::shared_ptr<const proto::ExpertMap> expert_map = std::make_shared<proto::ExpertMap>();
  // Returns false to cancel.
  std::function<bool(int64_t done_bytes, int64_t total_bytes)> progress;
};

// Tells a load's callback how far it has come, and fails if that cancels.
class ProgressCounter {
 public:
  ProgressCounter(const ModelOptions& options, int64_t total_bytes)
      : options_(options), total_bytes_(total_bytes) {
    Add(0);
  }
  void Add(int64_t bytes);

 private:
  const ModelOptions& options_;
  int64_t total_bytes_;
  int64_t done_bytes_ = 0;
};

struct ModelSizes {
  int64_t total_parameters = 0;
  int64_t active_parameters = 0;
  int64_t stored_bytes = 0;
  int64_t weight_bytes = 0;
  // The part of that which is not experts.
  int64_t trunk_bytes = 0;
  int64_t workspace_bytes = 0;
  int64_t kv_bytes_per_token = 0;
  // The least that experts on disk take: room for one, and for reading it.
  int64_t disk_bytes = 0;
  int64_t short_session_bytes = 0;
  // Of all memory, for a short session with the experts wherever they take least.
  int64_t minimum_bytes = 0;
};

// All that is known of a model, under some options, before any weight is read.
struct Blueprint {
  // With `config_is_enough`, a folder need hold no weights.
  static Blueprint Read(const Checkpoint& checkpoint, ModelOptions options, bool config_is_enough);

  // Those of its matrices, each once.
  std::vector<Layout> Layouts() const;

  Checkpoint checkpoint;
  ModelOptions options;  // with the defaults filled in
  ModelSpec spec;
  ModelSources sources;
  ModelSizes sizes;
};

}  // namespace mx
