#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "base/memory.h"
#include "base/pinned.h"
#include "chat/chat.h"
#include "model/forward_pass.h"
#include "moe/expert_directory.h"
#include "moe/statistics.h"
#include "runtime/blueprint.h"
#include "runtime/hardware.h"
#include "runtime/kv_store.h"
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
  // These fail, with the reason, if there is none.
  const std::shared_ptr<const Tokenizer>& tokenizer() const;
  const std::shared_ptr<const ChatFormat>& chat_format() const;
  std::shared_ptr<const TokenIndex> token_index() const;
  int64_t fingerprint() const { return fingerprint_; }

  Backend& backend() { return hardware_.backend(); }
  KvStore& kv() { return kv_; }
  ExpertDirectory& experts() { return directory_; }
  RoutingStatistics& statistics() { return statistics_; }
  Scheduler& scheduler() { return scheduler_; }
  void WaitForRanks();

  std::atomic<int64_t> open_sessions = 0;

 private:
  std::shared_ptr<const Tokenizer> OpenTokenizer();
  std::shared_ptr<const ChatFormat> OpenChatFormat() const;
  std::vector<std::unique_ptr<ExpertDevice>> OpenDevices();
  Trunk LoadWeights();

  Blueprint blueprint_;
  SamplingSettings default_sampling_;
  Failure why_no_tokenizer_{Code::kNotFound};
  std::shared_ptr<const Tokenizer> tokenizer_;
  std::shared_ptr<const ChatFormat> chat_format_;
  // Made on first use.
  mutable std::mutex first_use_mutex_;
  mutable std::shared_ptr<const TokenIndex> token_index_;
  Hardware hardware_;
  KvStore kv_;
  MemoryBudget::Lease workspace_;
  std::unique_ptr<Ranks> ranks_;
  ExpertDirectory directory_;
  std::unique_ptr<RankExchange> exchange_;
  RoutingStatistics statistics_;
  ForwardPass forward_;
  // Taken while the files are sure to be there.
  int64_t fingerprint_;
  Scheduler scheduler_;
};

}  // namespace mx
