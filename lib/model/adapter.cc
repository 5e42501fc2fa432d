#include "model/adapter.h"

#include <algorithm>
#include <functional>
#include <vector>

#include "base/error.h"
#include "checkpoint/conversions.h"
#include "checkpoint/rounding.h"
#include "model/lora_file.h"
#include "model/model_binding.h"

namespace mx {
namespace {

// A change with no file adds nothing.
MatrixSource Merged(const MatrixSource& base, const MatrixSource& change) {
  MatrixSource merged = {nullptr, 0, HasBlocks(base.type) ? FinestBlocks(base.columns) : base.type,
                         base.rows, base.columns};
  const auto convert = [=](int64_t first, int64_t count, std::byte* out) {
    std::vector<float> sum(count * base.columns);
    std::vector<float> added(sum.size());
    base.Slice(first, count).ReadAsFloats(sum.data());
    if (change.file) change.Slice(first, count).ReadAsFloats(added.data());
    std::ranges::transform(sum, added, sum.begin(), std::plus());
    if (!AllFinite(sum)) Fail(Code::kNumeric, "a weight is not finite with the adapter merged in");
    RoundValues(merged.type, sum.data(), std::ssize(sum), out);
  };
  merged.file = ConvertedInUnits(merged.row_bytes(), convert, {base, change});
  return merged;
}

// A GPU reads gate and up together, so they must be of one type.
void MatchTypes(FeedForwardSource& block) {
  if (!block.gate || block.gate.type == block.up.type) return;
  for (MatrixSource* matrix : {&block.gate, &block.up}) {
    if (HasBlocks(matrix->type) && matrix->type != FinestBlocks(matrix->columns))
      *matrix = Merged(*matrix, {});
  }
}

}  // namespace

void MergeAdapter(const Folder& folder, const ModelSpec& spec, ModelSources& sources) {
  ModelSpec alike = spec;
  alike.ties_head = !sources.head;
  alike.extra_layers = 0;
  LoraFile file = ReadLoraFile(folder, spec);
  ModelSources changes = BindPart(alike, std::move(file.changes), folder.name());
  if (changes.decoder.embedding.file ||
      ((changes.head || file.head || file.embedding) && !sources.head)) {
    Fail(Code::kUnsupported, "{} changes the embedding, or a head that is tied to it",
         folder.name());
  }
  if (file.embedding) sources.decoder.embedding = file.embedding;
  if (file.head) sources.head = file.head;
  changes.encoder.embedding = sources.encoder.embedding;
  changes.encoder.embedding.file = nullptr;

  std::vector<MatrixSource> in_order;
  changes.ForEachWeight(
      [&](const MatrixSource& change, WeightFormat) { in_order.push_back(change); });
  auto next = in_order.begin();
  sources.ChangeEachWeight([&](MatrixSource& source) {
    if (const MatrixSource& change = *next++; change.file) source = Merged(source, change);
  });
  for (ExpertSource& expert : sources.experts) MatchTypes(expert.matrices);
  for (StackSources* stack : {&sources.encoder, &sources.decoder}) {
    for (LayerSources& layer : stack->layers) MatchTypes(layer.dense);
  }
}

}  // namespace mx
