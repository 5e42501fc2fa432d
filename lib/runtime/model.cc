#include "runtime/model.h"

#include <bit>
#include <format>
#include <utility>

#include "backends/cpu/cpu_backend.h"
#include "base/error.h"
#include "model/dialects.h"
#include "runtime/chat_turn.h"
#include "runtime/fingerprint.h"

namespace mx {

Model::Model(Blueprint blueprint)
    : blueprint_(std::move(blueprint)),
      default_sampling_(SamplingSettings::FromGenerationConfig(
          GenerationConfigOf(blueprint_.checkpoint), spec())),
      tokenizer_(OpenTokenizer()),
      chat_format_(OpenChatFormat()),
      hardware_(blueprint_.options, blueprint_.Layouts()),
      kv_(blueprint_, backend(), hardware_.budget()),
      ranks_(blueprint_.options.ranks
                 ? std::make_unique<Ranks>(*blueprint_.options.ranks, hardware_)
                 : nullptr),
      directory_(OpenDevices(), blueprint_.sources.experts, spec().moe.layers,
                 ranks_ ? &ranks_->group() : nullptr),
      exchange_(ranks_ ? std::make_unique<RankExchange>(ranks_->group(), ranks_->gpus(), backend(),
                                                        directory_, spec().hidden_size)
                       : nullptr),
      statistics_(spec().moe, std::ssize(directory_.devices())),
      forward_(spec(), LoadWeights(), blueprint_.options.max_batch_rows, backend(), directory_,
               exchange_.get(), hardware_.budget()),
      fingerprint_(Fingerprint(blueprint_)),
      scheduler_(forward_, statistics_, blueprint_.options.max_batch_rows) {
  // The callback may not outlive the load.
  blueprint_.options.progress = nullptr;
  // No rank may send rows to one that is still loading.
  if (ranks_) ranks_->group().Vote(RankGroup::Topic::kMap, 0, RankGroup::Wait::kWhileAlive);
}

void Model::WaitForRanks() {
  if (ranks_) ranks_->WaitForAll();
}

std::vector<std::unique_ptr<ExpertDevice>> Model::OpenDevices() {
  auto devices = hardware_.OpenDevices(blueprint_);
  return ranks_ ? ranks_->Introduce(blueprint_, std::move(devices)) : std::move(devices);
}

// A model still takes ids if its tokenizer is missing or of a kind that we do not run.
std::shared_ptr<const Tokenizer> Model::OpenTokenizer() {
  try {
    return TokenizerOf(blueprint_.checkpoint);
  } catch (const Error& error) {
    if (HasTokenizer(blueprint_.checkpoint) && error.code() != Code::kUnsupported) throw;
    why_no_tokenizer_ = Failure::FromCurrentException();
    return nullptr;
  }
}

std::shared_ptr<const ChatFormat> Model::OpenChatFormat() const {
  const std::string& chosen = blueprint_.options.chat_template;
  if (!tokenizer_ && chosen.empty()) return nullptr;
  const auto own = ChatFormatOf(blueprint_.checkpoint, tokenizer());
  return chosen.empty() ? own : own->WithTemplate(chosen);
}

Trunk Model::LoadWeights() {
  const ModelOptions& options = blueprint_.options;
  const ModelSizes& sizes = blueprint_.sizes;

  // Everything that can be refused is, before the first weight is read.
  int64_t total_bytes = sizes.stored_bytes;
  const int64_t workspace_bytes = backend().on_host() ? sizes.workspace_bytes : 0;
  int64_t host_bytes = sizes.weight_bytes + workspace_bytes;
  if (!backend().on_host()) host_bytes -= sizes.trunk_bytes;
  if (directory_.devices().size() > 1 || !options.devices.empty() ||
      options.expert_map->placements_size() > 0) {
    const Placement placement = directory_.Agree(*options.expert_map);
    const DeviceSet own = directory_.OwnDevices();
    const DeviceSet own_cpus = own & directory_.DevicesOfKind("cpu");
    const DeviceSet own_disk = own & directory_.DevicesOfKind(kDisk);
    if (std::ranges::any_of(placement.all(),
                            [&](DeviceSet holders) { return (holders & own_disk) != 0; }))
      host_bytes += sizes.disk_bytes;
    for (const ExpertSource& expert : blueprint_.sources.experts) {
      const DeviceSet holders =
          placement.at(spec().moe.layers.IndexFrom(expert.layer), expert.index);
      total_bytes += (std::popcount(holders & own) - 1) * expert.matrices.bytes();
      if ((holders & own_cpus) == 0) {
        host_bytes -= cpu::FeedForwardBytes(expert.matrices, options.weights);
      }
    }
  }
  const std::string purpose = std::format("loading {}", blueprint_.checkpoint.name());
  if (options.memory_limit > 0 && host_bytes > options.memory_limit) {
    const int64_t for_session = backend().on_host() ? sizes.short_session_bytes : 0;
    Fail(Code::kOutOfMemory,
         "{} needs {}, but the memory limit is {}; with a short session it takes {}M", purpose,
         FormatBytes(host_bytes), FormatBytes(options.memory_limit),
         CeilDiv(host_bytes + for_session, 1 << 20));
  }
  hardware_.budget().Check(host_bytes, purpose);
  workspace_ = hardware_.budget().Take(workspace_bytes, "the workspace");

  ProgressCounter counter(options, total_bytes);
  const auto progress = [&](int64_t bytes) { counter.Add(bytes); };
  Trunk trunk = LoadTrunk(spec(), blueprint_.sources, backend(), progress);
  directory_.SetMap(*options.expert_map, progress);
  return trunk;
}

const std::shared_ptr<const Tokenizer>& Model::tokenizer() const {
  if (!tokenizer_) {
    Fail(why_no_tokenizer_.code(), "{}, so the model takes only ids", why_no_tokenizer_.message());
  }
  return tokenizer_;
}

const std::shared_ptr<const ChatFormat>& Model::chat_format() const {
  tokenizer();
  return chat_format_;
}

std::shared_ptr<const TokenIndex> Model::token_index() const {
  const std::lock_guard lock(first_use_mutex_);
  if (!token_index_) token_index_ = IndexTokens(*tokenizer());
  return token_index_;
}

}  // namespace mx
