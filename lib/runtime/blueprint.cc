#include "runtime/blueprint.h"

#include <utility>

#include "backends/cpu/cpu_backend.h"
#include "base/error.h"
#include "base/system.h"
#include "model/decoder.h"
#include "model/precision.h"
#include "runtime/device_list.h"

namespace mx {
namespace {

constexpr int kMaxThreads = 1024;
constexpr int64_t kDefaultBatchRows = 512;
constexpr int64_t kMaxBatchRows = 16384;

void CheckOption(std::string_view name, int64_t value, int64_t max) {
  if (value >= 0 && value <= max) return;
  Fail(Code::kInvalidArgument, name, " is ", value, ", but must be from 1 to ", max,
       ", or 0 for the default");
}

void FillDefaults(ModelOptions& options, const ModelSpec& spec) {
  CheckOption("threads", options.threads, kMaxThreads);
  CheckOption("max_batch_tokens", options.max_batch_rows, kMaxBatchRows);
  CheckOption("context_length", options.context_length, spec.context_length);
  CheckOption("memory_limit", options.memory_limit, INT64_MAX);
  ParseDeviceList(options.devices);
  if (options.threads == 0) options.threads = DefaultThreadCount();
  if (options.max_batch_rows == 0) options.max_batch_rows = kDefaultBatchRows;
  if (options.context_length == 0) options.context_length = spec.context_length;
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
  for (const ExpertSource& expert : sources.experts) {
    if (expert.index >= spec.moe.experts_per_token)
      sizes.active_parameters -= expert.matrices.size();
  }
  sizes.workspace_bytes = Decoder::WorkspaceBytes(spec, options.max_batch_rows);
  sizes.kv_bytes_per_token = cpu::KvPageBytes(spec.attention, options.kv) / kPagePositions;
  return sizes;
}

}  // namespace

Blueprint Blueprint::Read(std::string_view path, ModelOptions options, bool config_is_enough) {
  const Checkpoint checkpoint(path);
  ModelSpec spec = ParseSpec(checkpoint.config());
  FillDefaults(options, spec);
  spec.context_length = options.context_length;
  ModelSources sources = config_is_enough && !checkpoint.HasTensors()
                             ? AssumeSources(spec, checkpoint.config())
                             : BindSources(spec, checkpoint);
  ChooseFormats(options.weights, kLoadedBytes, sources);
  const ModelSizes sizes = Measure(spec, sources, options);
  return {checkpoint.folder(), std::move(options), std::move(spec), std::move(sources), sizes};
}

}  // namespace mx
