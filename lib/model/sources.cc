#include "model/sources.h"

#include <algorithm>
#include <string>
#include <utility>

#include "backends/random_matrix.h"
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
  void Ignore(const std::string& name) { index_.erase(name); }

  // The tensor with all but its last dimension run together.
  MatrixSource Take(const std::string& name, const Shape& shape) {
    MatrixSource source = {nullptr, 0, assumed_.value_or(DType::kF32), 1, shape.back()};
    for (size_t i = 0; i + 1 < shape.size(); ++i) source.rows *= shape[i];
    if (assumed_) return RandomMatrix(source, ++made_up_);

    const auto entry = index_.extract(name);
    if (!entry) Fail(Code::kBadFile, folder_, " lacks the tensor ", name);
    const StoredTensor& tensor = entry.mapped();
    const std::string label = Concat(tensor.file_name, ": tensor ", name);
    const std::optional<DType> type = FindDType(tensor.type_name);
    if (!type) {
      Fail(Code::kUnsupported, label, " has type ", tensor.type_name,
           "; mx reads F32, F16 and BF16");
    }
    source.type = *type;
    if (tensor.shape != shape) {
      Fail(Code::kBadFile, label, " has shape ", FormatShape(tensor.shape),
           ", but config.json calls for ", FormatShape(shape));
    }
    source.file = tensor.bytes;
    source.offset = tensor.offset;
    return source;
  }

  // A tensor that nothing reads means maths that we would leave out.
  void RefuseLeftovers() const {
    for (const auto& [name, tensor] : index_) {
      // Early conversions saved these, which transformers does not read either.
      if (name.ends_with("rotary_emb.inv_freq") ||
          name.ends_with("EncDecAttention.relative_attention_bias.weight")) {
        continue;
      }
      Fail(Code::kUnsupported, tensor.file_name, ": tensor ", name,
           " has no place in the model that config.json describes");
    }
  }

 private:
  TensorIndex index_;
  std::string folder_;
  std::optional<DType> assumed_;
  uint64_t made_up_ = 0;
};

// The first spelling that is in use, or else the first of all, so that an error can name it.
template <class Spelling, class InUse>
const Spelling& Pick(std::span<const Spelling> spellings, InUse in_use) {
  const auto found = std::ranges::find_if(spellings, in_use);
  return found == spellings.end() ? spellings[0] : *found;
}

std::string WeightName(std::string_view module) { return Concat(module, ".weight"); }

std::string Fill(std::string_view pattern, const auto& part) {
  return ReplaceAll(pattern, "{}", Concat(part));
}

std::vector<FeedForwardSource> BindFeedForwards(const ModelSpec& spec, const std::string& prefix,
                                                std::span<const FeedForwardNames> spellings,
                                                int64_t count, Binder& binder) {
  const auto name = [&](std::string_view pattern, int64_t expert) {
    return prefix + Fill(pattern, expert);
  };
  const bool gated = spec.activation != Activation::kRelu;
  std::vector<FeedForwardNames> fitting;
  std::ranges::copy_if(spellings, std::back_inserter(fitting),
                       [&](const FeedForwardNames& names) { return names.gate.empty() != gated; });
  const FeedForwardNames& names = Pick<FeedForwardNames>(fitting, [&](const auto& tried) {
    return binder.Has(name(tried.gate, 0)) || binder.Has(name(tried.down, 0));
  });
  const int64_t hidden = spec.hidden_size;
  const int64_t ffn = spec.ffn_size;

  std::vector<FeedForwardSource> blocks(count, {{}, {}, {}, spec.activation});
  if (names.up.empty()) {
    const MatrixSource gate_up = binder.Take(name(names.gate, 0), {count, 2 * ffn, hidden});
    const MatrixSource down = binder.Take(name(names.down, 0), {count, hidden, ffn});
    for (int64_t e = 0; e < count; ++e) {
      blocks[e].gate = gate_up.Slice(2 * e * ffn, ffn);
      blocks[e].up = gate_up.Slice((2 * e + 1) * ffn, ffn);
      blocks[e].down = down.Slice(e * hidden, hidden);
    }
    return blocks;
  }
  for (int64_t e = 0; e < count; ++e) {
    if (gated) blocks[e].gate = binder.Take(name(names.gate, e), {ffn, hidden});
    blocks[e].up = binder.Take(name(names.up, e), {ffn, hidden});
    blocks[e].down = binder.Take(name(names.down, e), {hidden, ffn});
  }
  return blocks;
}

AttentionSources BindAttention(const ModelSpec& spec, const std::string& prefix,
                               const AttentionNames& names, Binder& binder) {
  if (names.norm.empty()) return {};
  const int64_t hidden = spec.hidden_size;
  const int64_t query_width = spec.attention.heads * spec.attention.head_size;
  const int64_t kv_width = spec.attention.kv_heads * spec.attention.head_size;
  const auto take = [&](char letter, const Shape& shape) {
    return binder.Take(WeightName(prefix + Fill(names.projection, letter)), shape);
  };
  return {binder.Take(WeightName(Concat(prefix, names.norm)), {hidden}),
          take('q', {query_width, hidden}), take('k', {kv_width, hidden}),
          take('v', {kv_width, hidden}), take('o', {hidden, query_width})};
}

// Its name less ".weight".
std::string RouterName(const Family& family, const std::string& prefix, const Binder& binder) {
  return Concat(prefix, Pick(family.router_names, [&](std::string_view tried) {
                  return binder.Has(WeightName(Concat(prefix, tried)));
                }));
}

LayerSources BindLayer(const ModelSpec& spec, const StackNames& names, int64_t index,
                       int64_t number, Binder& binder, std::vector<ExpertSource>& experts) {
  const Family& family = *spec.family;
  const std::string prefix = Fill(names.layer, index);
  LayerSources layer;
  layer.self_attention = BindAttention(spec, prefix, names.self_attention, binder);
  layer.cross_attention = BindAttention(spec, prefix, names.cross_attention, binder);
  layer.ffn_norm = binder.Take(WeightName(Concat(prefix, names.ffn_norm)), {spec.hidden_size});

  const std::string ffn = Concat(prefix, names.ffn);
  if (!spec.moe.layers.Has(number)) {
    layer.dense = BindFeedForwards(spec, ffn, family.dense_names, 1, binder)[0];
    return layer;
  }
  const int64_t count = spec.moe.experts;
  const auto blocks = BindFeedForwards(spec, ffn, family.expert_names, count, binder);
  for (int64_t e = 0; e < count; ++e) experts.push_back({number, e, blocks[e]});
  const std::string router = RouterName(family, ffn, binder);
  layer.router = binder.Take(WeightName(router), {count, spec.hidden_size});
  if (spec.has_router_bias) layer.router_bias = binder.Take(router + ".bias", {count});
  return layer;
}

void BindStack(const ModelSpec& spec, const StackNames& names, int64_t first_number, int64_t layers,
               Binder& binder, StackSources& stack, std::vector<ExpertSource>& experts) {
  stack.final_norm = binder.Take(WeightName(names.final_norm), {spec.hidden_size});
  if (!names.bucket_bias.empty()) {
    stack.bucket_bias =
        binder.Take(WeightName(names.bucket_bias), {spec.buckets.count, spec.attention.heads});
  }
  for (int64_t index = 0; index < layers; ++index) {
    stack.layers.push_back(BindLayer(spec, names, index, first_number + index, binder, experts));
  }
}

// A tied table may be saved under any of its names, or under all of them. Where the head has
// values of its own, they are used.
void BindEmbeddings(const ModelSpec& spec, Binder& binder, ModelSources& sources) {
  const Family& family = *spec.family;
  const Shape table = {spec.vocabulary, spec.hidden_size};
  const std::string head =
      binder.Has("decoder.lm_head.weight") ? "decoder.lm_head.weight" : "lm_head.weight";
  std::vector<std::string> names = {WeightName(family.decoder->embedding)};
  if (spec.has_encoder()) {
    const std::string encoder = WeightName(family.encoder->embedding);
    const std::string shared = WeightName(family.shared_embedding);
    if (spec.stacks_own_embeddings && binder.Has(encoder) && binder.Has(names[0])) {
      sources.encoder.embedding = binder.Take(encoder, table);
      binder.Ignore(shared);
    } else {
      names = {shared, names[0], encoder};
    }
  }
  const auto saved = [&](const std::string& name) { return binder.Has(name); };
  const bool head_only = spec.ties_head && std::ranges::none_of(names, saved) && saved(head);
  sources.decoder.embedding =
      binder.Take(head_only ? head : Pick<std::string>(names, saved), table);
  for (const std::string& name : names) binder.Ignore(name);
  if (!spec.ties_head || saved(head)) sources.head = binder.Take(head, table);
  for (MatrixSource* alias : {&sources.encoder.embedding, &sources.head}) {
    if (*alias == sources.decoder.embedding) *alias = {};
  }
}

ModelSources Bind(const ModelSpec& spec, Binder binder) {
  ModelSources sources;
  BindEmbeddings(spec, binder, sources);
  if (spec.has_encoder()) {
    BindStack(spec, *spec.family->encoder, 0, spec.encoder_layers, binder, sources.encoder,
              sources.experts);
  }
  BindStack(spec, *spec.family->decoder, spec.encoder_layers, spec.attention.layers, binder,
            sources.decoder, sources.experts);
  binder.RefuseLeftovers();
  return sources;
}

// A Switch config that asks for no sparse layer in a stack gets one from some versions of
// transformers, so the tensors have to say.
void DropUnsavedSparseLayers(const Binder& binder, ModelSpec& spec) {
  std::erase_if(spec.moe.layers.numbers, [&](int32_t number) {
    if (std::ranges::count(spec.doubtful_sparse_layers, number) == 0) return false;
    const bool in_encoder = number < spec.encoder_layers;
    const StackNames& names = in_encoder ? *spec.family->encoder : *spec.family->decoder;
    const std::string ffn =
        Concat(Fill(names.layer, number - (in_encoder ? 0 : spec.encoder_layers)), names.ffn);
    return !binder.Has(WeightName(RouterName(*spec.family, ffn, binder)));
  });
  if (spec.moe.layers.size() > 0) return;
  spec.moe.experts = spec.moe.experts_per_token = 0;
  spec.capacity = {};
}

}  // namespace

void ModelSources::ForEachWeight(FunctionRef<void(const MatrixSource&, WeightFormat)> visit) const {
  const auto visit_all = [&](std::initializer_list<const MatrixSource*> matrices, WeightFormat as) {
    for (const MatrixSource* matrix : matrices) {
      if (*matrix) visit(*matrix, as);
    }
  };
  const auto visit_block = [&](const FeedForwardSource& block) {
    visit_all({&block.gate, &block.up, &block.down}, format);
  };
  visit_all({&head}, format);
  for (const StackSources* stack : {&encoder, &decoder}) {
    visit_all({&stack->embedding}, embedding_format);
    visit_all({&stack->bucket_bias, &stack->final_norm}, WeightFormat::kStored);
    for (const LayerSources& layer : stack->layers) {
      for (const AttentionSources* attention : {&layer.self_attention, &layer.cross_attention}) {
        visit_all({&attention->norm}, WeightFormat::kStored);
        visit_all({&attention->query, &attention->output}, format);
        visit_all({&attention->key}, attention->key_format);
        visit_all({&attention->value}, attention->value_format);
      }
      visit_all({&layer.ffn_norm, &layer.router, &layer.router_bias}, WeightFormat::kStored);
      visit_block(layer.dense);
    }
  }
  for (const ExpertSource& expert : experts) visit_block(expert.matrices);
}

void ModelSources::ForEachAttention(FunctionRef<void(AttentionSources&)> visit) {
  for (StackSources* stack : {&encoder, &decoder}) {
    for (LayerSources& layer : stack->layers) {
      visit(layer.self_attention);
      if (layer.cross_attention.query) visit(layer.cross_attention);
    }
  }
}

ModelSources BindSources(ModelSpec& spec, const Checkpoint& checkpoint) {
  Binder binder(checkpoint.ReadTensorIndex(), checkpoint.folder()->name());
  DropUnsavedSparseLayers(binder, spec);
  return Bind(spec, std::move(binder));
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
