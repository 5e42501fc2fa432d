#include "model/sources.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>

#include "base/error.h"
#include "checkpoint/conversions.h"
#include "model/binder.h"
#include "model/dialects.h"
#include "model/gguf_config.h"
#include "text/utf8.h"

namespace mx {
namespace {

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

// With no `experts`, the one block of a dense layer.
std::vector<FeedForwardSource> BindFeedForwards(const ModelSpec& spec, const std::string& prefix,
                                                std::span<const FeedForwardNames> spellings,
                                                int64_t experts, Binder& binder) {
  const auto name = [&](std::string_view pattern, int64_t expert) {
    return prefix + Fill(pattern, expert);
  };
  const bool gated = spec.activation != Activation::kRelu;
  std::vector<FeedForwardNames> fitting;
  std::ranges::copy_if(spellings, std::back_inserter(fitting),
                       [&](const FeedForwardNames& names) { return names.gate.empty() != gated; });
  const FeedForwardNames& names = Pick<FeedForwardNames>(fitting, [&](const auto& tried) {
    return binder.Has(name(tried.gate, 0)) || binder.Has(name(tried.up, 0));
  });
  const int64_t hidden = spec.hidden_size;
  const int64_t ffn = spec.ffn_size;

  std::vector<FeedForwardSource> blocks(std::max<int64_t>(experts, 1),
                                        {{}, {}, {}, spec.activation});
  const auto take = [&](std::string_view pattern, MatrixSource FeedForwardSource::* role,
                        int64_t rows, int64_t columns) {
    const bool stacked = experts > 0 && pattern.find("{}") == std::string_view::npos;
    const MatrixSource stack =
        stacked ? binder.Take(name(pattern, 0), {experts, rows, columns}) : MatrixSource();
    for (int64_t e = 0; e < std::ssize(blocks); ++e) {
      blocks[e].*role =
          stacked ? stack.Slice(e * rows, rows) : binder.Take(name(pattern, e), {rows, columns});
    }
  };
  const bool fused = names.up.empty();
  if (gated) take(names.gate, &FeedForwardSource::gate, fused ? 2 * ffn : ffn, hidden);
  if (!fused) take(names.up, &FeedForwardSource::up, ffn, hidden);
  take(names.down, &FeedForwardSource::down, hidden, ffn);
  for (FeedForwardSource& block : blocks) {
    if (!fused) break;
    block.up = block.gate.Slice(ffn, ffn);
    block.gate = block.gate.Slice(0, ffn);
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
    const std::string_view pattern =
        letter == 'o' && !names.output.empty() ? names.output : names.projection;
    return binder.Take(WeightName(prefix + Fill(pattern, letter)), shape);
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
    layer.dense = BindFeedForwards(spec, ffn, family.dense_names, 0, binder)[0];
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
      binder.Has("decoder.lm_head.weight") ? "decoder.lm_head.weight" : WeightName(family.head);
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

ModelSources Bind(const ModelSpec& spec, Binder& binder) {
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

void ApplyRopeDivisors(Binder& binder, ModelSpec& spec) {
  if (spec.rope_frequencies.empty() || !binder.Has(kRopeDivisors)) return;
  std::vector<float> divisors(spec.rope_frequencies.size());
  binder.Take(kRopeDivisors, {std::ssize(divisors)}).ReadAsFloats(divisors.data());
  std::ranges::transform(spec.rope_frequencies, divisors, spec.rope_frequencies.begin(),
                         std::divides());
}

void SetPairing(Pairing pairing, const ModelSpec& spec, ModelSources& sources) {
  if (spec.rope_frequencies.empty()) return;
  sources.ForEachAttention([&](AttentionSources& attention) {
    for (MatrixSource* matrix : {&attention.query, &attention.key}) {
      *matrix = WithPairing(pairing, *matrix, spec.attention.head_size);
    }
  });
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
  Binder binder(checkpoint.ReadTensorIndex(), checkpoint.name());
  const Family* family = spec.family;
  const Family spelled = Spelled(*family, checkpoint.dialect());
  ModelSpec bound = spec;
  bound.family = &spelled;
  DropUnsavedSparseLayers(binder, bound);
  if (checkpoint.dialect() == Dialect::kGguf) {
    bound.ties_head = true;  // unless the file has a head
    ApplyRopeDivisors(binder, bound);
  }
  ModelSources sources = Bind(bound, binder);
  if (checkpoint.dialect() != Dialect::kHuggingFace) SetPairing(Pairing::kHalves, bound, sources);
  bound.family = family;
  spec = std::move(bound);
  return sources;
}

ModelSources AssumeSources(const ModelSpec& spec, const Json& config) {
  if (const Json scheme = config["quantization_config"]) {
    Fail(Code::kNotFound, scheme.Where(),
         " is set, and only the weight files say which tensors it covers");
  }
  const std::map<std::string, DType> types = {
      {"float32", DType::kF32}, {"float16", DType::kF16}, {"bfloat16", DType::kBF16}};
  const Json dtype = config["dtype"].Or(config["torch_dtype"]);
  const auto type = types.find(dtype.StringOr("float32"));
  if (type == types.end()) dtype.RejectAsUnsupported();
  Binder binder(type->second);
  return Bind(spec, binder);
}

// Binding made-up tensors in GGUF's spelling shows which of them each weight belongs to.
std::vector<TensorParts> ListForGguf(ModelSpec spec, ModelSources sources) {
  SetPairing(Pairing::kNeighbours, spec, sources);
  const Family spelled = Spelled(*spec.family, Dialect::kGguf);
  spec.family = &spelled;
  spec.ties_head = !sources.head;
  spec.stacks_own_embeddings = true;
  Binder binder(DType::kF32, sources.encoder.embedding
                                 ? std::vector{WeightName(spelled.encoder->embedding),
                                               WeightName(spelled.decoder->embedding)}
                                 : std::vector<std::string>());
  const ModelSources places = Bind(spec, binder);

  std::vector<TensorParts> tensors;
  std::map<const ByteSource*, size_t> index_of;
  for (const Binder::MadeUp& tensor : binder.made_up()) {
    index_of[tensor.bytes] = tensors.size();
    tensors.push_back({tensor.name, tensor.shape, {}});
  }
  std::vector<size_t> order;
  places.ForEachWeight([&](const MatrixSource& place, WeightFormat) {
    order.push_back(index_of[place.file.get()]);
  });
  auto next = order.begin();
  sources.ForEachWeight(
      [&](const MatrixSource& source, WeightFormat) { tensors[*next++].parts.push_back(source); });

  std::vector<float> divisors =
      PlainFrequencies(spec.rope_base, 2 * std::ssize(spec.rope_frequencies));
  if (divisors != spec.rope_frequencies) {
    std::ranges::transform(divisors, spec.rope_frequencies, divisors.begin(), std::divides());
    tensors.push_back(
        {kRopeDivisors, {std::ssize(divisors)}, {MatrixOf(divisors, std::ssize(divisors))}});
  }
  return tensors;
}

}  // namespace mx
