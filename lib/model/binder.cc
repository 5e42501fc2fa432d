#include "model/binder.h"

#include <algorithm>
#include <format>

#include "backends/random_matrix.h"
#include "base/error.h"

namespace mx {

Binder::Binder(DType assumed, const std::vector<std::string>& present) : assumed_(assumed) {
  for (const std::string& name : present) index_[name];
}

bool Binder::HasBlocksIn(const std::string& name) const {
  return Has(name) && HasBlocks(FindDType(index_.at(name).type_name).value_or(DType::kF32));
}

void Binder::IgnoreAllUnder(std::string_view prefix) {
  auto entry = index_.lower_bound(prefix);
  while (entry != index_.end() && entry->first.starts_with(prefix)) entry = index_.erase(entry);
}

MatrixSource Binder::Take(const std::string& name, const Shape& shape) {
  MatrixSource source = {nullptr, 0, assumed_.value_or(DType::kF32),
                         CountValues(shape) / shape.back(), shape.back()};
  const auto entry = index_.extract(name);
  if (assumed_) {
    source = RandomMatrix(source, made_up_.size() + 1);
    made_up_.push_back({name, shape, source.file.get()});
    return source;
  }

  if (!entry && partial_) return source;
  if (!entry) {
    // Saving a wrapped model puts "module." or "_orig_mod." before every name.
    const auto wrapped = std::ranges::find_if(
        index_, [&](const auto& other) { return other.first.ends_with("." + name); });
    Fail(Code::kBadFile, "{} lacks the tensor {}{}", checkpoint_, name,
         wrapped == index_.end()
             ? ""
             : std::format("; it has {}, so save it without that prefix", wrapped->first));
  }
  const StoredTensor& tensor = entry.mapped();
  const std::string label = std::format("{}: tensor {}", tensor.file_name, name);
  const std::optional<DType> type = FindDType(tensor.type_name);
  if (!type) {
    Fail(Code::kUnsupported, "{} has type {}; mx reads {}", label, tensor.type_name,
         JoinNames(kDTypes, [](const DTypeInfo& info) { return info.name; }));
  }
  // GGUF does not tell a vector from a matrix of one row.
  const bool one_row = shape.size() == 2 && shape[0] == 1 && tensor.shape == Shape{shape[1]};
  if (tensor.shape != shape && !one_row) {
    Fail(Code::kBadFile, "{} has shape {}, but the config calls for {}", label,
         FormatShape(tensor.shape), FormatShape(shape));
  }
  return {tensor.bytes, tensor.offset, *type, source.rows, source.columns};
}

void Binder::RefuseLeftovers() const {
  for (const auto& [name, tensor] : index_) {
    // Early conversions saved these, which transformers does not read either.
    if (name.ends_with("rotary_emb.inv_freq") ||
        name.ends_with("EncDecAttention.relative_attention_bias.weight") ||
        name.ends_with("cross_attn_rel_b.weight")) {
      continue;
    }
    Fail(Code::kUnsupported, "{}: tensor {} has no place in the model that the config describes",
         tensor.file_name, name);
  }
}

}  // namespace mx
