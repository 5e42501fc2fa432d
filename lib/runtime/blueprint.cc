#include "runtime/blueprint.h"

#include <set>
#include <utility>

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/disk_experts.h"
#include "base/error.h"
#include "base/system.h"
#include "checkpoint/locate.h"
#include "model/adapter.h"
#include "model/dialects.h"
#include "model/forward_pass.h"
#include "model/model_binding.h"
#include "model/precision.h"
#include "runtime/hardware.h"

namespace mx {
namespace {

constexpr int kMaxThreads = 1024;
constexpr int64_t kDefaultBatchRows = 512;
// A GPU unpacks an expert for each pass, which takes many rows to pay for.
constexpr int64_t kDefaultGpuBatchRows = 4096;
constexpr int64_t kMaxBatchRows = 16384;

void CheckOption(std::string_view name, int64_t value, int64_t max) {
  if (value >= 0 && value <= max) return;
  Fail(Code::kInvalidArgument, "{} is {}, but must be from 1 to {}, or 0 for the default", name,
       value, max);
}

void FillDefaults(ModelOptions& options, const ModelSpec& spec) {
  CheckOption("threads", options.threads, kMaxThreads);
  CheckOption("max_batch_tokens", options.max_batch_rows, kMaxBatchRows);
  CheckOption("context_length", options.context_length, spec.context_length);
  CheckOption("memory_limit", options.memory_limit, INT64_MAX);
  if (options.kv == KvType::kQ8 && spec.has_latent()) {
    Fail(Code::kUnsupported, "a q8 KV cache is not for {}, whose cache is already compressed",
         spec.family->model_type);
  }
  const bool uses_gpu = UsesGpu(options);
  if (options.threads == 0) options.threads = DefaultThreadCount();
  if (options.max_batch_rows == 0)
    options.max_batch_rows = uses_gpu ? kDefaultGpuBatchRows : kDefaultBatchRows;
  if (options.context_length == 0) options.context_length = spec.context_length;
}

void ApplyCapacity(const ModelOptions& options, ModelSpec& spec) {
  constexpr double kMaxFactor = 1e6;
  const double factor = options.capacity_factor;
  if (!(factor >= 0 && factor <= kMaxFactor)) {
    Fail(Code::kInvalidArgument,
         "capacity_factor is {:g}, but must be positive and at most {:g}, or 0 for none", factor,
         kMaxFactor);
  }
  if (factor > 0 && options.expert_capacity != 0) {
    Fail(Code::kInvalidArgument, "expert_capacity and capacity_factor are both set; choose one");
  }
  if ((factor > 0 || options.expert_capacity > 0) && spec.moe.experts == 0) {
    Fail(Code::kInvalidArgument, "a capacity is set, but the model has no experts");
  }
  if (options.expert_capacity > 0 && !spec.has_encoder()) {
    Fail(Code::kInvalidArgument,
         "expert_capacity counts the tokens of an encoder's source, and a {} model has no encoder; "
         "use a capacity factor",
         spec.family->model_type);
  }
  if (factor > 0 || options.expert_capacity < 0) spec.capacity = {std::nullopt, factor};
  if (options.expert_capacity > 0) spec.capacity = {options.expert_capacity};
}

constexpr auto kLoadedBytes = [](const MatrixSource& source, WeightFormat format) {
  const bool is_vector = source.rows == 1;
  return is_vector ? source.size() * int64_t{sizeof(float)} : cpu::MatrixBytes(source, format);
};

ModelSizes Measure(const ModelSpec& spec, const ModelSources& sources,
                   const ModelOptions& options) {
  ModelSizes sizes;
  sources.ForEachWeight([&](const MatrixSource& source, WeightFormat format) {
    sizes.total_parameters += source.size();
    sizes.stored_bytes += source.bytes();
    sizes.weight_bytes += kLoadedBytes(source, format);
  });
  sizes.active_parameters = sizes.total_parameters;
  sizes.trunk_bytes = sizes.weight_bytes;
  for (const ExpertSource& expert : sources.experts) {
    sizes.trunk_bytes -= cpu::FeedForwardBytes(expert.matrices, sources.format);
    if (expert.index >= spec.moe.experts_per_token)
      sizes.active_parameters -= expert.matrices.size();
  }
  sizes.workspace_bytes = ForwardPass::WorkspaceBytes(spec, options.max_batch_rows);
  sizes.kv_bytes_per_token = cpu::KvPageBytes(spec.attention, options.kv) / kPagePositions;
  sizes.disk_bytes = cpu::LeastDiskMemory(sources.experts, sources.format);
  constexpr int64_t kShortSession = 256;
  sizes.short_session_bytes = sizes.kv_bytes_per_token * kShortSession;
  sizes.minimum_bytes = std::min(sizes.weight_bytes, sizes.trunk_bytes + sizes.disk_bytes) +
                        sizes.workspace_bytes + sizes.short_session_bytes;
  return sizes;
}

}  // namespace

void ProgressCounter::Add(int64_t bytes) {
  done_bytes_ += bytes;
  if (options_.progress && !options_.progress(done_bytes_, total_bytes_)) {
    Fail(Code::kCancelled, "cancelled by the progress callback");
  }
}

Blueprint Blueprint::Read(const Checkpoint& checkpoint, ModelOptions options,
                          bool config_is_enough) {
  const Json config = ConfigOf(checkpoint);
  ModelSpec spec = ParseSpec(config);
  FillDefaults(options, spec);
  spec.context_length = options.context_length;
  ModelSources sources = options.random_weights || (config_is_enough && !checkpoint.HasTensors())
                             ? AssumeSources(spec, config)
                             : BindSources(spec, checkpoint);
  if (!options.adapter.empty())
    MergeAdapter(*OpenDiskFolder(LocateModel(options.adapter)), spec, sources);
  ApplyCapacity(options, spec);
  ChooseFormats(options.weights, kLoadedBytes, sources);
  const ModelSizes sizes = Measure(spec, sources, options);
  return {checkpoint, std::move(options), std::move(spec), std::move(sources), sizes};
}

std::vector<Layout> Blueprint::Layouts() const {
  std::set<Layout> layouts;
  sources.ForEachWeight([&](const MatrixSource& source, WeightFormat format) {
    if (source.rows > 1) layouts.insert(LayoutFor(source.type, format));
  });
  if (layouts.empty()) layouts.insert(Layout::kF32);
  return {layouts.begin(), layouts.end()};
}

}  // namespace mx
