#include "runtime/model.h"

#include <bit>
#include <utility>

#include "backends/cpu/cpu_backend.h"
#include "base/error.h"

namespace mx {

Model::Model(Blueprint blueprint)
    : blueprint_(std::move(blueprint)),
      default_sampling_(SamplingSettings::FromGenerationConfig(
          blueprint_.folder->ReadJsonIfPresent("generation_config.json"), spec())),
      tokenizer_(OpenTokenizer()),
      hardware_(blueprint_.options, blueprint_.Layouts()),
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
      scheduler_(forward_, statistics_, blueprint_.options.max_batch_rows) {
  // The callback may not outlive the load, and the directory has the sources that it needs.
  blueprint_.options.progress = nullptr;
  blueprint_.sources = {};
  // No rank may send rows to one that is still loading.
  if (ranks_) ranks_->group().Vote(RankGroup::Topic::kMap, 0, RankGroup::Wait::kWhileAlive);
}

void Model::WaitForRanks() {
  if (ranks_) ranks_->WaitForAll();
}

std::vector<std::unique_ptr<ExpertDevice>> Model::OpenDevices() {
  const ModelSizes& sizes = blueprint_.sizes;
  auto devices = hardware_.OpenDevices(
      blueprint_.options.weights,
      {sizes.trunk_bytes, sizes.workspace_bytes, sizes.kv_bytes_per_token * spec().context_length});
  return ranks_ ? ranks_->Introduce(blueprint_, std::move(devices)) : std::move(devices);
}

// A model still takes ids if its tokenizer is missing or of a kind that we do not run.
std::shared_ptr<const Tokenizer> Model::OpenTokenizer() {
  try {
    return Tokenizer::Open(*blueprint_.folder);
  } catch (const Error& error) {
    if (Tokenizer::IsIn(*blueprint_.folder) && error.code() != Code::kUnsupported) throw;
    why_no_tokenizer_ = Failure::FromCurrentException();
    return nullptr;
  }
}

Trunk Model::LoadWeights() {
  const ModelOptions& options = blueprint_.options;
  const ModelSizes& sizes = blueprint_.sizes;

  // Everything that can be refused is, before the first weight is read.
  int64_t total_bytes = sizes.stored_bytes;
  const int64_t workspace_bytes = backend().on_host() ? sizes.workspace_bytes : 0;
  int64_t host_bytes = sizes.weight_bytes + workspace_bytes;
  if (!backend().on_host()) host_bytes -= sizes.trunk_bytes;
  if (!options.devices.empty() || options.expert_map.placements_size() > 0 || ranks_) {
    const Placement placement = directory_.Agree(options.expert_map);
    const DeviceSet own = directory_.OwnDevices();
    const DeviceSet own_cpus = own & directory_.DevicesOfKind("cpu");
    for (const ExpertSource& expert : blueprint_.sources.experts) {
      const DeviceSet holders =
          placement.at(spec().moe.layers.IndexFrom(expert.layer), expert.index);
      total_bytes += (std::popcount(holders & own) - 1) * expert.matrices.bytes();
      if ((holders & own_cpus) == 0) {
        host_bytes -= cpu::FeedForwardBytes(expert.matrices, options.weights);
      }
    }
  }
  hardware_.budget().Check(host_bytes, Concat("loading ", blueprint_.folder->name()));
  workspace_ = hardware_.budget().Take(workspace_bytes, "the workspace");

  int64_t done_bytes = 0;
  const auto progress = [&](int64_t bytes) {
    done_bytes += bytes;
    if (options.progress && !options.progress(done_bytes, total_bytes)) {
      Fail(Code::kCancelled, "loading was cancelled by the progress callback");
    }
  };
  progress(0);
  Trunk trunk = LoadTrunk(spec(), blueprint_.sources, backend(), progress);
  directory_.SetMap(options.expert_map, progress);
  return trunk;
}

const std::shared_ptr<const Tokenizer>& Model::tokenizer() const {
  if (!tokenizer_) {
    Fail(why_no_tokenizer_.code(), why_no_tokenizer_.message(), ", so the model takes only ids");
  }
  return tokenizer_;
}

}  // namespace mx
