#pragma once

#include <memory>
#include <string_view>

#include "base/memory.h"
#include "base/pinned.h"
#include "model/forward_pass.h"
#include "moe/expert_directory.h"
#include "moe/statistics.h"
#include "runtime/blueprint.h"
#include "runtime/hardware.h"
#include "runtime/ranks.h"
#include "runtime/sampler.h"
#include "runtime/scheduler.h"
#include "text/tokenizer.h"

namespace mx {

// A loaded model, and all that its sessions share. Safe to use from any thread.
class Model : Pinned {
 public:
  explicit Model(Blueprint blueprint);

  const Blueprint& blueprint() const { return blueprint_; }
  const ModelSpec& spec() const { return blueprint_.spec; }
  const SamplingSettings& default_sampling() const { return default_sampling_; }
  int threads() const { return hardware_.threads(); }

  bool has_tokenizer() const { return tokenizer_ != nullptr; }
  // Fails, with the reason, if there is none.
  const std::shared_ptr<const Tokenizer>& tokenizer() const;

  Backend& backend() { return hardware_.backend(); }
  ExpertDirectory& experts() { return directory_; }
  RoutingStatistics& statistics() { return statistics_; }
  Scheduler& scheduler() { return scheduler_; }
  void WaitForRanks();

 private:
  std::shared_ptr<const Tokenizer> OpenTokenizer();
  std::vector<std::unique_ptr<ExpertDevice>> OpenDevices();
  Trunk LoadWeights();

  Blueprint blueprint_;
  SamplingSettings default_sampling_;
  Failure why_no_tokenizer_{Code::kNotFound};
  std::shared_ptr<const Tokenizer> tokenizer_;
  Hardware hardware_;
  MemoryBudget::Lease workspace_;
  std::unique_ptr<Ranks> ranks_;
  ExpertDirectory directory_;
  std::unique_ptr<RankExchange> exchange_;
  RoutingStatistics statistics_;
  ForwardPass forward_;
  Scheduler scheduler_;
};

}  // namespace mx
