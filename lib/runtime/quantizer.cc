#include "runtime/quantizer.h"

#include <algorithm>
#include <ranges>
#include <vector>

#include <boost/json/value.hpp>

#include "base/error.h"
#include "base/thread_team.h"
#include "checkpoint/rounding.h"
#include "model/dialects.h"
#include "model/gguf_config.h"
#include "model/recipes.h"
#include "text/gguf_vocabulary.h"

namespace mx {
namespace {

JsonObject MetadataFor(const Blueprint& blueprint, const Recipe& recipe) {
  const Checkpoint& checkpoint = blueprint.checkpoint;
  JsonObject metadata;
  DescribeModelForGguf(blueprint.spec, ConfigOf(checkpoint), metadata);
  if (const Folder* folder = checkpoint.folder()) {
    DescribeTokenizerForGguf(*folder, blueprint.spec.vocabulary, metadata);
    if (const Json sampling = GenerationConfigOf(checkpoint))
      metadata[kGenerationConfigKey] = sampling.Text();
  } else {
    checkpoint.settings().ForEachMember([&](std::string_view key, const Json& value) {
      if (key.starts_with("tokenizer.") || key.starts_with("general.") || key.starts_with("mx."))
        metadata[key] = value.Value();
    });
    metadata.erase("general.alignment");
  }
  metadata["general.file_type"] = recipe.file_type;
  metadata["general.quantization_version"] = 2U;
  return metadata;
}

// Rounding cannot be undone, so it must never replace a file that the weights came from.
void CheckReplaceable(const Path& output, const Checkpoint& checkpoint) {
  const auto refuse = [&](std::string_view what) {
    Fail(Code::kInvalidArgument, "{} is {}; choose another name", output.string(), what);
  };
  if (IsSameFile(checkpoint.name(), output)) refuse("the model itself");
  if (!Exists(output)) return;
  const auto file = std::make_shared<File>(output);
  std::string magic(std::min(std::ssize(kGgufMagic), file->size()), '\0');
  file->ReadAt(0, std::as_writable_bytes(std::span(magic)));
  if (!kGgufMagic.starts_with(magic)) refuse("there already, and is not a GGUF file");
  if (checkpoint.dialect() != Dialect::kGguf) return;
  for (const auto& [name, stored] : checkpoint.ReadTensorIndex()) {
    if (IsSameFile(stored.file_name, output)) refuse("a part of the model itself");
  }
}

void RoundRows(const MatrixSource& rows, const GgufTensor& tensor, std::byte* out) {
  if (rows.type == tensor.type) return rows.Read(out);
  std::vector<float> values(rows.size());
  rows.ReadAsFloats(values.data());
  if (!AllFinite(values))
    Fail(Code::kNumeric, "tensor {} has a value that is not finite", tensor.name);
  try {
    RoundValues(tensor.type, values.data(), rows.size(), out);
  } catch (const Error& error) {
    Fail(error.code(), "tensor {} cannot be {}: {}", tensor.name, InfoOf(tensor.type).name,
         error.what());
  }
}

void WriteMatrix(const MatrixSource& matrix, const GgufTensor& tensor, const Crew& crew,
                 AppendBytes append, LoadProgress progress) {
  constexpr int64_t kStripValues = 16 << 10;
  const int64_t strip = CeilDiv(kStripValues, matrix.columns);
  const int64_t batch = strip * 128 * crew.size();
  const int64_t row_bytes = StoredBytes(tensor.type, matrix.columns);
  std::string rounded;
  for (int64_t first = 0; first < matrix.rows; first += batch) {
    const MatrixSource part = matrix.Slice(first, std::min(batch, matrix.rows - first));
    rounded.resize(part.rows * row_bytes);
    crew.ParallelFor(part.rows, strip, [&](int64_t begin, int64_t end, int) {
      for (int64_t row = begin; row < end; row += strip) {
        RoundRows(part.Slice(row, std::min(strip, end - row)), tensor,
                  reinterpret_cast<std::byte*>(&rounded[row * row_bytes]));
      }
    });
    append(rounded);
    progress(part.bytes());
  }
}

}  // namespace

void Quantize(const Checkpoint& checkpoint, std::string_view recipe_name,
              const ModelOptions& options, const Path& output) {
  const Recipe& recipe = Recipe::Find(recipe_name);
  CheckReplaceable(output, checkpoint);
  const Blueprint blueprint = Blueprint::Read(checkpoint, options, /*config_is_enough=*/false);
  const std::vector<TensorParts> sources =
      ListForGguf(blueprint.spec, ConfigOf(checkpoint), blueprint.sources);
  std::vector<GgufTensor> tensors;
  int64_t total_bytes = 0;
  for (const TensorParts& source : sources) {
    tensors.push_back(
        {source.name,
         recipe.TypeOf(source, blueprint.spec, static_cast<bool>(blueprint.sources.head)),
         source.shape});
    for (const MatrixSource& part : source.parts) total_bytes += part.bytes();
  }
  const std::string header = GgufHeader(MetadataFor(blueprint, recipe), tensors);

  ProgressCounter counter(options, total_bytes);
  const auto progress = [&](int64_t bytes) { counter.Add(bytes); };
  ThreadTeam team(blueprint.options.threads);
  WriteFileAtomically(output, [&](AppendBytes append) {
    append(header);
    for (const auto& [source, tensor] : std::views::zip(sources, tensors)) {
      for (const MatrixSource& part : source.parts)
        WriteMatrix(part, tensor, Crew(team), append, progress);
      append(std::string(RoundUp(tensor.bytes(), kGgufAlignment) - tensor.bytes(), '\0'));
    }
  });
}

}  // namespace mx
