#include "model/layer_binding.h"

#include <format>

#include "checkpoint/conversions.h"

namespace mx {
namespace {

// A vector's numbers as rows, and back.
MatrixSource AsColumn(MatrixSource vector) {
  if (HasBlocks(vector.type))
    Fail(Code::kUnsupported, "a bias has type {}", InfoOf(vector.type).name);
  std::swap(vector.rows, vector.columns);
  return vector;
}
MatrixSource AsRow(const MatrixSource& column) { return AsColumn(column); }

// Binds a layer's experts or, with no `experts`, one dense block.
class FeedForwardBinding {
 public:
  FeedForwardBinding(const ModelSpec& spec, std::string prefix, int64_t inner, int64_t experts,
                     Binder& binder)
      : spec_(spec),
        prefix_(std::move(prefix)),
        inner_(inner),
        experts_(experts),
        binder_(binder),
        blocks_(std::max<int64_t>(experts, 1), {{}, {}, {}, spec.activation}) {}

  std::vector<FeedForwardSource> Bind(std::span<const FeedForwardNames> spellings) && {
    const bool gated = spec_.activation != Activation::kRelu;
    std::vector<FeedForwardNames> fitting;
    std::ranges::copy_if(
        spellings, std::back_inserter(fitting),
        [&](const FeedForwardNames& names) { return names.gate.empty() != gated; });
    const FeedForwardNames& names =
        Pick<FeedForwardNames>(fitting, [&](const auto& tried) { return IsInUse(tried, fitting); });

    const int64_t hidden = spec_.hidden_size;
    const bool fused = names.up.empty();
    const auto transposes = [&](std::string_view pattern) {
      return names.form == FeedForwardNames::kAlternating && !binder_.HasBlocksIn(Name(pattern, 0));
    };
    const bool flat = names.form == FeedForwardNames::kFlat;
    const bool first_transposed = transposes(names.gate);
    const bool down_transposed = flat || transposes(names.down);
    const auto gates =
        gated ? Take(names.gate, fused ? 2 * inner_ : inner_, hidden, first_transposed, flat)
              : Sources();
    const auto ups = fused ? gates : Take(names.up, inner_, hidden, false, flat);
    const auto downs = Take(names.down, hidden, inner_, down_transposed, flat);
    for (size_t e = 0; e < blocks_.size(); ++e) {
      if (gated) blocks_[e].gate = fused ? Half(gates[e], 0, names, first_transposed) : gates[e];
      blocks_[e].up = fused ? Half(ups[e], 1, names, first_transposed) : ups[e];
      blocks_[e].down = down_transposed ? Transposed(downs[e]) : downs[e];
    }
    if (spec_.activation == Activation::kClampedSwiglu) BindBiases(names);
    return std::move(blocks_);
  }

 private:
  using Sources = std::vector<MatrixSource>;

  std::string Name(std::string_view pattern, int64_t expert) const {
    return prefix_ + Fill(pattern, expert);
  }

  // Spellings may share the name of down, so that counts only if no gate or up is there.
  bool IsInUse(const FeedForwardNames& names, std::span<const FeedForwardNames> all) const {
    const auto has = [&](std::string_view pattern) {
      for (int64_t e = 0; e < std::ssize(blocks_); ++e) {
        if (binder_.Has(Name(pattern, e))) return true;
      }
      return false;
    };
    const auto has_first = [&](const FeedForwardNames& some) {
      return has(some.gate) || has(some.up);
    };
    return has_first(names) || (has(names.down) && std::ranges::none_of(all, has_first));
  }

  // Each block's matrix, as it is stored.
  Sources Take(std::string_view pattern, int64_t rows, int64_t columns, bool transposed,
               bool flat) {
    if (transposed) std::swap(rows, columns);
    const bool stacked = experts_ > 0 && !pattern.contains("{}");
    const Shape shape = flat ? Shape{experts_ * rows, columns} : Shape{experts_, rows, columns};
    const MatrixSource stack = stacked ? binder_.Take(Name(pattern, 0), shape) : MatrixSource();
    Sources matrices;
    for (int64_t e = 0; e < std::ssize(blocks_); ++e) {
      matrices.push_back(stacked ? stack.Slice(e * rows, rows)
                                 : binder_.Take(Name(pattern, e), {rows, columns}));
    }
    return matrices;
  }

  // Gate is half 0, and up half 1.
  MatrixSource Half(const MatrixSource& both, int64_t half, const FeedForwardNames& names,
                    bool transposed) const {
    if (names.form != FeedForwardNames::kAlternating) return both.Slice(half * inner_, inner_);
    return transposed ? Transposed(both, half, 2) : EveryOtherRow(both, half);
  }

  void BindBiases(const FeedForwardNames& names) {
    const auto take = [&](std::string_view pattern, int64_t size) {
      const std::string name = Name(pattern, 0);
      return binder_.Take(
          name.ends_with(".weight") ? ReplaceAll(name, ".weight", ".bias") : name + "_bias",
          {experts_, size});
    };
    const bool fused = names.up.empty();
    const MatrixSource gates = take(names.gate, fused ? 2 * inner_ : inner_);
    const MatrixSource ups = fused ? gates : take(names.up, inner_);
    const MatrixSource downs = take(names.down, spec_.hidden_size);
    for (int64_t e = 0; e < experts_; ++e) {
      const auto own = [&](const MatrixSource& stack, int64_t half) {
        return fused ? AsRow(Half(AsColumn(stack.Slice(e, 1)), half, names, false))
                     : stack.Slice(e, 1);
      };
      blocks_[e].biases = {own(gates, 0), own(ups, 1), downs.Slice(e, 1)};
    }
  }

  const ModelSpec& spec_;
  std::string prefix_;
  int64_t inner_;
  int64_t experts_;
  Binder& binder_;
  std::vector<FeedForwardSource> blocks_;
};

class AttentionBinding {
 public:
  AttentionBinding(const ModelSpec& spec, const std::string& prefix, const AttentionNames& names,
                   Binder& binder)
      : spec_(spec),
        prefix_(prefix),
        names_(names),
        binder_(binder),
        query_width_(spec.attention.heads * spec.query_size()),
        key_width_(spec.attention.kv_heads * spec.attention.head_size) {}

  AttentionSources Bind() && {
    if (names_.norm.empty()) return {};
    const Traits& traits = spec_.family->traits;
    const int64_t hidden = spec_.hidden_size;
    const std::string_view output = names_.output.empty() ? names_.projection : names_.output;
    sources_.norm = Weight(names_.norm, "", {hidden});
    spec_.has_latent() ? BindLatent() : BindProjections();
    sources_.output = Weight(output, "o", {hidden, spec_.attention.heads * spec_.output_size()});
    if (spec_.has_output_bias) sources_.output_bias = Bias(output, "o", hidden);
    if (traits.has_sinks)
      sources_.sinks =
          binder_.Take(std::format("{}{}", prefix_, names_.sinks), {spec_.attention.heads});
    if (traits.has_post_norms) sources_.post_norm = Weight(names_.post_norm, "", {hidden});
    return std::move(sources_);
  }

 private:
  MatrixSource Weight(std::string_view pattern, std::string_view part, const Shape& shape) {
    return binder_.Take(WeightName(prefix_ + Fill(pattern, part)), shape);
  }
  MatrixSource Bias(std::string_view pattern, std::string_view part, int64_t size) {
    return binder_.Take(prefix_ + Fill(pattern, part) + ".bias", {size});
  }

  void BindProjections() {
    const Traits& traits = spec_.family->traits;
    const int64_t hidden = spec_.hidden_size;
    const bool fused =
        traits.fuses_qkv || (!names_.fused.empty() &&
                             binder_.Has(WeightName(std::format("{}{}", prefix_, names_.fused))));
    const int64_t whole = query_width_ + 2 * key_width_;
    const MatrixSource weights = fused ? Weight(names_.fused, "", {whole, hidden}) : MatrixSource();
    const MatrixSource biases =
        fused && spec_.has_qkv_bias ? AsColumn(Bias(names_.fused, "", whole)) : MatrixSource();
    int64_t first = 0;
    const auto take = [&](std::string_view part, int64_t rows, MatrixSource& weight,
                          MatrixSource& bias) {
      weight = fused ? weights.Slice(first, rows) : Weight(names_.projection, part, {rows, hidden});
      if (spec_.has_qkv_bias)
        bias = fused ? AsRow(biases.Slice(first, rows)) : Bias(names_.projection, part, rows);
      first += rows;
    };
    take("q", query_width_, sources_.query, sources_.query_bias);
    take("k", key_width_, sources_.key, sources_.key_bias);
    take("v", key_width_, sources_.value, sources_.value_bias);
    if (traits.head_norm == Traits::kNone) return;
    const bool each = traits.head_norm == Traits::kEachHead;
    sources_.query_norm =
        Weight(names_.head_norm, "q", {each ? spec_.attention.head_size : query_width_});
    sources_.key_norm =
        Weight(names_.head_norm, "k", {each ? spec_.attention.head_size : key_width_});
  }

  void BindLatent() {
    const int64_t hidden = spec_.hidden_size;
    const int64_t heads = spec_.attention.heads;
    const int64_t size = spec_.attention.latent_size;
    const auto [rank, plain, value, turned_scale] = spec_.latent;
    if (rank > 0) {
      sources_.query_down = Weight(names_.query_down, "", {rank, hidden});
      sources_.query_norm = Weight(names_.latent_norm, "q", {rank});
    }
    sources_.query = Weight(rank > 0 ? names_.latent_up : names_.projection, "q",
                            {query_width_, rank > 0 ? rank : hidden});
    sources_.key = Weight(names_.key_down, "", {key_width_, hidden});
    sources_.key_norm = Weight(names_.latent_norm, "kv", {size});

    if (names_.splits_latent_up &&
        !binder_.Has(WeightName(prefix_ + Fill(names_.latent_up, "kv")))) {
      const MatrixSource keys = Weight(names_.latent_up, "k", {heads, size, plain});
      const MatrixSource values = Weight(names_.latent_up, "v", {heads, value, size});
      for (int64_t head = 0; head < heads; ++head) {
        sources_.into_latent.push_back(keys.Slice(head * size, size));
        sources_.out_of_latent.push_back(values.Slice(head * value, value));
      }
      return;
    }
    const MatrixSource both = Weight(names_.latent_up, "kv", {heads * (plain + value), size});
    for (int64_t first = 0; first < both.rows; first += plain + value) {
      sources_.into_latent.push_back(Transposed(both.Slice(first, plain)));
      sources_.out_of_latent.push_back(both.Slice(first + plain, value));
    }
  }

  const ModelSpec& spec_;
  const std::string& prefix_;
  const AttentionNames& names_;
  Binder& binder_;
  int64_t query_width_;
  int64_t key_width_;
  AttentionSources sources_;
};

}  // namespace

std::string RouterName(const Family& family, const std::string& prefix, const Binder& binder) {
  return std::format("{}{}", prefix, Pick(family.router_names, [&](std::string_view tried) {
                       return binder.Has(WeightName(std::format("{}{}", prefix, tried)));
                     }));
}

LayerSources BindLayer(const ModelSpec& spec, const StackNames& names, int64_t index,
                       int64_t number, Binder& binder, std::vector<ExpertSource>& experts) {
  const Family& family = *spec.family;
  const int64_t hidden = spec.hidden_size;
  const std::string prefix = Fill(names.layer, index);
  const std::string ffn = std::format("{}{}", prefix, names.ffn);
  const auto weight_name = [&](std::string_view name) {
    return WeightName(std::format("{}{}", prefix, name));
  };
  LayerSources layer;
  layer.self_attention = AttentionBinding(spec, prefix, names.self_attention, binder).Bind();
  layer.cross_attention = AttentionBinding(spec, prefix, names.cross_attention, binder).Bind();
  layer.ffn_norm = binder.Take(weight_name(names.ffn_norm), {hidden});
  if (family.traits.has_post_norms) {
    const std::string newer = weight_name("post_ffw_norm");
    layer.ffn_post_norm =
        binder.Take(binder.Has(newer) ? newer : weight_name(names.ffn_post_norm), {hidden});
  }
  if (!spec.moe.layers.Has(number)) {
    layer.dense =
        FeedForwardBinding(spec, ffn, spec.dense_ffn_size, 0, binder).Bind(family.dense_names)[0];
    return layer;
  }

  const int64_t count = spec.moe.experts;
  const auto blocks =
      FeedForwardBinding(spec, ffn, spec.ffn_size, count, binder).Bind(family.expert_names);
  for (int64_t e = 0; e < count; ++e) experts.push_back({number, e, blocks[e]});
  const std::string router = RouterName(family, ffn, binder);
  layer.router = binder.Take(WeightName(router), {count, hidden});
  if (spec.has_router_bias) layer.router_bias = binder.Take(router + ".bias", {count});
  if (spec.moe.rule.sigmoid)
    layer.choice_bias = binder.Take(std::format("{}{}", prefix, names.choice_bias), {count});
  if (spec.shared_ffn_size > 0) {
    layer.dense =
        FeedForwardBinding(spec, ffn, spec.shared_ffn_size, 0, binder).Bind(family.shared_names)[0];
  }
  if (family.traits.gates_shared_expert)
    layer.shared_gate = binder.Take(weight_name(names.shared_gate), {1, hidden});
  return layer;
}

}  // namespace mx
