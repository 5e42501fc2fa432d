#include "model/model_binding.h"

#include <algorithm>
#include <format>
#include <map>
#include <string>
#include <utility>

#include "backends/random_matrix.h"
#include "base/error.h"
#include "checkpoint/conversions.h"
#include "model/dialects.h"
#include "model/gguf_config.h"
#include "model/layer_binding.h"

namespace mx {
namespace {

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
  std::vector<std::string> names = {WeightName(family.decoder.embedding)};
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
    if (alias->file && *alias == sources.decoder.embedding) *alias = {};
  }
}

// A Switch config that asks for no sparse layer in a stack gets one from some versions of
// transformers, so the tensors have to say.
void DropUnsavedSparseLayers(const Binder& binder, ModelSpec& spec) {
  std::erase_if(spec.moe.layers.numbers, [&](int32_t number) {
    if (std::ranges::count(spec.doubtful_sparse_layers, number) == 0) return false;
    const bool in_encoder = number < spec.encoder_layers;
    const StackNames& names = in_encoder ? *spec.family->encoder : spec.family->decoder;
    const std::string ffn = std::format(
        "{}{}", Fill(names.layer, number - (in_encoder ? 0 : spec.encoder_layers)), names.ffn);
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

Pairing PairingIn(Dialect dialect, const ModelSpec& spec) {
  if (dialect == Dialect::kHuggingFace) return spec.pairing;
  return dialect == Dialect::kGguf ? spec.family->gguf.pairing : Pairing::kNeighbours;
}

// The weights that a checkpoint of FP8 or MXFP4 usually has in that type.
void AssumeQuantized(const Json& scheme, ModelSources& sources) {
  const std::string method = scheme["quant_method"].StringOr("");
  if (method != "mxfp4" && !method.ends_with("fp8")) {
    Fail(Code::kNotFound, "{} is set, and only the weight files say which tensors it covers",
         scheme.Where());
  }
  uint64_t seed = 0;
  const auto retype = [&](std::initializer_list<MatrixSource*> matrices) {
    for (MatrixSource* matrix : matrices) {
      if (!*matrix || matrix->columns % kBlock != 0) continue;
      matrix->type = method == "mxfp4" ? DType::kMxfp4 : DType::kQ8Zero;
      *matrix = RandomMatrix(*matrix, ++seed);
    }
  };
  for (ExpertSource& expert : sources.experts) {
    retype({&expert.matrices.gate, &expert.matrices.up, &expert.matrices.down});
  }
  if (method == "mxfp4") return;
  for (LayerSources& layer : sources.decoder.layers)
    retype({&layer.dense.gate, &layer.dense.up, &layer.dense.down});
  sources.ForEachAttention(
      [&](AttentionSources& a) { retype({&a.query_down, &a.query, &a.key, &a.value, &a.output}); });
}

}  // namespace

ModelSources BindModel(const ModelSpec& spec, Binder& binder) {
  ModelSources sources;
  BindEmbeddings(spec, binder, sources);
  if (spec.has_encoder()) {
    BindStack(spec, *spec.family->encoder, 0, spec.encoder_layers, binder, sources.encoder,
              sources.experts);
  }
  BindStack(spec, spec.family->decoder, spec.encoder_layers, spec.attention.layers, binder,
            sources.decoder, sources.experts);
  for (int64_t extra = 0; extra < spec.extra_layers; ++extra) {
    binder.IgnoreAllUnder(Fill(spec.family->decoder.layer, spec.layers() + extra));
  }
  binder.RefuseLeftovers();
  return sources;
}

void SetPairing(Pairing pairing, const ModelSpec& spec, ModelSources& sources) {
  if (spec.rope_frequencies.empty()) return;
  sources.ForEachAttention([&](AttentionSources& attention) {
    attention.query = WithPairing(pairing, attention.query, spec.query_size(), spec.turned_size());
    attention.key =
        WithPairing(pairing, attention.key, spec.attention.head_size, spec.turned_size());
  });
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
  ModelSources sources = BindModel(bound, binder);
  if (PairingIn(checkpoint.dialect(), bound) != Pairing::kHalves)
    SetPairing(Pairing::kHalves, bound, sources);
  bound.family = family;
  spec = std::move(bound);
  return sources;
}

ModelSources BindPart(const ModelSpec& spec, TensorIndex tensors, const std::string& name) {
  Binder binder(std::move(tensors), name, /*partial=*/true);
  ModelSources sources = BindModel(spec, binder);
  if (spec.pairing != Pairing::kHalves) SetPairing(Pairing::kHalves, spec, sources);
  return sources;
}

ModelSources AssumeSources(const ModelSpec& spec, const Json& config) {
  const std::map<std::string, DType> types = {
      {"float32", DType::kF32}, {"float16", DType::kF16}, {"bfloat16", DType::kBF16}};
  const Json dtype = config["dtype"].Or(config["torch_dtype"]);
  const auto type = types.find(dtype.StringOr("float32"));
  if (type == types.end()) dtype.RejectAsUnsupported();
  Binder binder(type->second);
  ModelSources sources = BindModel(spec, binder);
  if (const Json scheme = config["quantization_config"]) AssumeQuantized(scheme, sources);
  return sources;
}

}  // namespace mx
