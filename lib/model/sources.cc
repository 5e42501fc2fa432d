#include "model/sources.h"

#include <algorithm>
#include <string>
#include <utility>

#include "base/error.h"
#include "text/utf8.h"

namespace mx {
namespace {

using Shape = std::vector<int64_t>;

std::string FormatShape(const Shape& shape) {
  return Concat("[", JoinNames(shape, [](int64_t extent) { return extent; }), "]");
}

// Hands out each tensor once. With no index, it makes them up.
class Binder {
 public:
  Binder(TensorIndex index, std::string folder)
      : index_(std::move(index)), folder_(std::move(folder)) {}
  explicit Binder(DType assumed) : assumed_(assumed) {}

  bool Has(const std::string& name) const { return index_.contains(name); }

  // The tensor with all but its last dimension run together.
  MatrixSource Take(const std::string& name, const Shape& shape) {
    MatrixSource source = {nullptr, 0, assumed_.value_or(DType::kF32), 1, shape.back()};
    for (size_t i = 0; i + 1 < shape.size(); ++i) source.rows *= shape[i];
    if (assumed_) return source;

    const auto entry = index_.extract(name);
    if (!entry) Fail(Code::kBadFile, folder_, " lacks the tensor ", name);
    const StoredTensor& tensor = entry.mapped();
    const std::string label = Concat(tensor.file->name(), ": tensor ", name);
    source.type = ParseDType(tensor.type_name, label);
    if (tensor.shape != shape) {
      Fail(Code::kBadFile, label, " has shape ", FormatShape(tensor.shape),
           ", but config.json calls for ", FormatShape(shape));
    }
    source.file = tensor.file;
    source.offset = tensor.offset;
    return source;
  }

  // A tensor that nothing reads means maths that we would leave out.
  void RefuseLeftovers() const {
    for (const auto& [name, tensor] : index_) {
      if (name.ends_with("rotary_emb.inv_freq")) continue;
      Fail(Code::kUnsupported, tensor.file->name(), ": tensor ", name,
           " has no place in the model that config.json describes");
    }
  }

 private:
  TensorIndex index_;
  std::string folder_;
  std::optional<DType> assumed_;
};

// The first spelling that is in use, or else the first of all, so that an error can name it.
template <class Spelling, class InUse>
const Spelling& Pick(std::span<const Spelling> spellings, InUse in_use) {
  const auto found = std::ranges::find_if(spellings, in_use);
  return found == spellings.end() ? spellings[0] : *found;
}

std::vector<FeedForwardSource> BindFeedForwards(const ModelSpec& spec, const std::string& prefix,
                                                Binder& binder) {
  const auto name = [&](std::string_view pattern, int64_t expert) {
    return prefix + ReplaceAll(pattern, "{}", std::to_string(expert));
  };
  const FeedForwardNames& names = Pick(spec.family->feed_forward_names, [&](const auto& tried) {
    return binder.Has(name(tried.gate, 0)) || binder.Has(name(tried.down, 0));
  });
  const int64_t count = std::max<int64_t>(spec.moe.experts, 1);
  const int64_t hidden = spec.hidden_size;
  const int64_t ffn = spec.ffn_size;

  std::vector<FeedForwardSource> blocks;
  if (names.up.empty()) {
    const MatrixSource gate_up = binder.Take(name(names.gate, 0), {count, 2 * ffn, hidden});
    const MatrixSource down = binder.Take(name(names.down, 0), {count, hidden, ffn});
    for (int64_t e = 0; e < count; ++e) {
      blocks.push_back({gate_up.Slice(2 * e * ffn, ffn), gate_up.Slice((2 * e + 1) * ffn, ffn),
                        down.Slice(e * hidden, hidden)});
    }
    return blocks;
  }
  for (int64_t e = 0; e < count; ++e) {
    MatrixSource gate = binder.Take(name(names.gate, e), {ffn, hidden});
    MatrixSource up = binder.Take(name(names.up, e), {ffn, hidden});
    MatrixSource down = binder.Take(name(names.down, e), {hidden, ffn});
    blocks.push_back({std::move(gate), std::move(up), std::move(down)});
  }
  return blocks;
}

void BindLayer(const ModelSpec& spec, int64_t index, Binder& binder, ModelSources& sources) {
  const std::string prefix = Concat("model.layers.", index, ".");
  const int64_t hidden = spec.hidden_size;
  const int64_t query_width = spec.attention.heads * spec.attention.head_size;
  const int64_t kv_width = spec.attention.kv_heads * spec.attention.head_size;

  LayerSources& layer = sources.layers.emplace_back();
  layer.attention_norm = binder.Take(prefix + "input_layernorm.weight", {hidden});
  layer.query = binder.Take(prefix + "self_attn.q_proj.weight", {query_width, hidden});
  layer.key = binder.Take(prefix + "self_attn.k_proj.weight", {kv_width, hidden});
  layer.value = binder.Take(prefix + "self_attn.v_proj.weight", {kv_width, hidden});
  layer.output = binder.Take(prefix + "self_attn.o_proj.weight", {hidden, query_width});
  layer.ffn_norm = binder.Take(prefix + "post_attention_layernorm.weight", {hidden});

  const std::vector<FeedForwardSource> blocks = BindFeedForwards(spec, prefix, binder);
  if (!spec.sparse()) {
    layer.dense = blocks[0];
    return;
  }
  const std::string_view router = Pick(spec.family->router_names, [&](std::string_view tried) {
    return binder.Has(Concat(prefix, tried));
  });
  layer.router = binder.Take(Concat(prefix, router), {spec.moe.experts, hidden});
  for (int64_t e = 0; e < spec.moe.experts; ++e) sources.experts.push_back({index, e, blocks[e]});
}

ModelSources Bind(const ModelSpec& spec, Binder binder) {
  ModelSources sources;
  const Shape table = {spec.vocabulary, spec.hidden_size};
  // A tied table may be saved under either name. If both are there, each is used as saved.
  const std::string embedding = "model.embed_tokens.weight";
  const std::string head = "lm_head.weight";
  const bool head_only = spec.ties_head && !binder.Has(embedding) && binder.Has(head);
  sources.embedding = binder.Take(head_only ? head : embedding, table);
  if (!spec.ties_head || binder.Has(head)) sources.head = binder.Take(head, table);
  sources.final_norm = binder.Take("model.norm.weight", {spec.hidden_size});
  for (int64_t layer = 0; layer < spec.layers; ++layer) BindLayer(spec, layer, binder, sources);
  binder.RefuseLeftovers();
  return sources;
}

}  // namespace

void ModelSources::ForEachWeight(FunctionRef<void(const MatrixSource&, WeightFormat)> visit) const {
  const auto visit_block = [&](const FeedForwardSource& block) {
    for (const MatrixSource* matrix : {&block.gate, &block.up, &block.down}) visit(*matrix, format);
  };
  visit(embedding, embedding_format);
  visit(final_norm, WeightFormat::kStored);
  if (head) visit(*head, format);
  for (const LayerSources& layer : layers) {
    for (const MatrixSource* exact : {&layer.attention_norm, &layer.ffn_norm, &layer.router}) {
      visit(*exact, WeightFormat::kStored);
    }
    visit(layer.query, format);
    visit(layer.key, layer.key_format);
    visit(layer.value, layer.value_format);
    visit(layer.output, format);
    visit_block(layer.dense);
  }
  for (const ExpertSource& expert : experts) visit_block(expert.matrices);
}

ModelSources BindSources(const ModelSpec& spec, const Checkpoint& checkpoint) {
  return Bind(spec, Binder(checkpoint.ReadTensorIndex(), checkpoint.folder().string()));
}

ModelSources AssumeSources(const ModelSpec& spec, const Json& config) {
  const Json dtype = config["dtype"].Or(config["torch_dtype"]);
  const std::string name = dtype.StringOr("float32");
  if (name == "float32") return Bind(spec, Binder(DType::kF32));
  if (name == "float16") return Bind(spec, Binder(DType::kF16));
  if (name == "bfloat16") return Bind(spec, Binder(DType::kBF16));
  dtype.RejectAsUnsupported();
}

}  // namespace mx
