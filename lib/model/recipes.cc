#include "model/recipes.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"

namespace mx {
namespace {

constexpr Recipe kRecipes[] = {{"Q4_K_M", 15, DType::kQ4K}, {"Q5_K_M", 17, DType::kQ5K},
                               {"Q6_K", 18, DType::kQ6K},   {"Q8_0", 7, DType::kQ8Zero},
                               {"Q4_0", 2, DType::kQ4Zero}, {"F16", 1, DType::kF16},
                               {"BF16", 32, DType::kBF16},  {"F32", 0, DType::kF32}};

// The first and last eighth of the layers, and every third in between.
bool GetsMoreBits(std::string_view tensor, int64_t layers) {
  int64_t layer = 0;
  std::from_chars(tensor.data() + tensor.find("blk.") + 4, tensor.end(), layer);
  return layer < layers / 8 || layer >= 7 * layers / 8 || (layer - layers / 8) % 3 == 2;
}

DType WantedType(DType base, std::string_view name, const ModelSpec& spec, bool has_head) {
  const auto is = [&](std::string_view part) { return name.contains(part); };
  if (!HasBlocks(base) || base == DType::kQ8Zero) return base;
  if (name == (has_head ? "output.weight" : "token_embd.weight")) return DType::kQ6K;
  // Beside experts, attention is so small that its bits cost nothing.
  const bool sparse = spec.moe.experts > 0;
  if (sparse && (is("attn_k.") || is("attn_v."))) return DType::kQ8Zero;
  if (sparse && is("attn_o") && base == DType::kQ4K) return DType::kQ5K;
  const bool mixed = base == DType::kQ4K || base == DType::kQ5K;
  return mixed && (is("ffn_down") || is("attn_v.")) && GetsMoreBits(name, spec.attention.layers)
             ? DType::kQ6K
             : base;
}

}  // namespace

const Recipe& Recipe::Find(std::string_view name) {
  const auto upper = [](char c) {
    return c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
  };
  for (const Recipe& recipe : kRecipes) {
    if (std::ranges::equal(name, recipe.name, {}, upper)) return recipe;
  }
  Fail(Code::kInvalidArgument, "'{}' is not a type that mx writes; it writes {}", name,
       JoinNames(kRecipes, [](const Recipe& recipe) { return recipe.name; }));
}

DType Recipe::TypeOf(const TensorParts& tensor, const ModelSpec& spec, bool has_head) const {
  if (tensor.shape.size() == 1 || tensor.name.ends_with(".bias") ||
      tensor.name.contains("ffn_gate_inp") || tensor.name.ends_with("attn_rel_b.weight"))
    return DType::kF32;
  const DType wanted = WantedType(base, tensor.name, spec, has_head);
  const int64_t columns = tensor.shape.back();
  if (columns % InfoOf(wanted).values == 0) return wanted;
  if (columns % kBlock != 0) return DType::kF16;
  return wanted == DType::kQ4K ? DType::kQ5Zero : DType::kQ8Zero;
}

}  // namespace mx
