#include "model/lora_file.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>
#include <format>
#include <mdspan>
#include <ranges>

#include "backends/cpu/instruction_set.h"
#include "backends/cpu/row_math.h"
#include "base/error.h"
#include "base/json.h"
#include "checkpoint/conversions.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/torch_archive.h"
#include "model/binder.h"
#include "model/lora_alphas.h"
#include "text/regex.h"
#include "text/utf8.h"

namespace mx {
namespace {

constexpr std::string_view kWrapper = "base_model.model.";
constexpr std::string_view kDownEnding = ".lora_A.weight";

void RefuseOtherAdapters(const Json& config) {
  if (config["peft_type"].String() != "LORA") config["peft_type"].RejectAsUnsupported();
  if (config["bias"].StringOr("none") != "none") config["bias"].RejectAsUnsupported();
  for (const char* key : {"use_dora", "use_qalora", "use_bdlora", "lora_bias", "fan_in_fan_out",
                          "modules_to_save", "layer_replication", "trainable_token_indices",
                          "alora_invocation_tokens", "arrow_config", "kasa_config"}) {
    const std::string value = config[key] ? config[key].Text() : "false";
    if (value != "false" && value != "[]") config[key].RejectAsUnsupported();
  }
  // These start from part of the model's weights, and are right only on what is left of them.
  const Json start = config["init_lora_weights"];
  if (start.IsString() &&
      Regex("^(?i:pissa|olora|corda|loftq|lora_ga|astra)", "").IsIn(start.String()))
    start.RejectAsUnsupported();
}

// One pair of factors for each of a tensor's matrices: its rows are sums of the rows of `right`.
struct Factors {
  int64_t rank = 0;
  int64_t rows = 0;
  int64_t columns = 0;
  std::vector<float> left;   // [matrix][row][rank]
  std::vector<float> right;  // [matrix][rank][padded columns]

  void WriteRows(int64_t first, int64_t count, std::byte* out) const {
    const int64_t stride = RoundUp(columns, kBlock);
    const int64_t matrices = std::ssize(left) / (rows * rank);
    const std::mdspan scales(left.data(), matrices * rows, rank);
    const std::mdspan basis(right.data(), matrices, rank, stride);
    std::vector<float> sum(stride);
    for (int64_t row = first; row < first + count; ++row, out += columns * sizeof(float)) {
      std::ranges::fill(sum, 0);
      for (int64_t k = 0; k < rank; ++k) {
        cpu::AddScaled(&basis[row / rows, k, 0], scales[row, k], columns, sum.data());
      }
      std::memcpy(out, sum.data(), columns * sizeof(float));
    }
  }
};

std::shared_ptr<Factors> Arrange(const MatrixSource& a, const MatrixSource& b, int64_t matrices,
                                 bool transposed) {
  std::vector<float> a_values(a.size());
  std::vector<float> b_values(b.size());
  a.ReadAsFloats(a_values.data());
  b.ReadAsFloats(b_values.data());
  const int64_t rank = a.rows / matrices;
  // These are PEFT's layouts.
  const std::mdspan a_view(a_values.data(), matrices, rank, a.columns);
  const std::mdspan b_view(b_values.data(), b.rows, rank, matrices);
  const auto factor = [&](bool of_a, int64_t matrix, int64_t k, int64_t i) {
    return of_a ? a_view[matrix, k, i] : b_view[i, k, matrix];
  };
  Factors factors = {
      rank, transposed ? a.columns : b.rows, transposed ? b.rows : a.columns, {}, {}};
  for (int64_t matrix = 0; matrix < matrices; ++matrix) {
    for (int64_t n = 0; n < factors.rows * rank; ++n)
      factors.left.push_back(factor(transposed, matrix, n % rank, n / rank));
    for (int64_t k = 0; k < rank; ++k) {
      for (int64_t i = 0; i < RoundUp(factors.columns, kBlock); ++i) {
        factors.right.push_back(i < factors.columns ? factor(!transposed, matrix, k, i) : 0);
      }
    }
  }
  return std::make_shared<Factors>(std::move(factors));
}

struct Target {
  std::string name;
  int64_t matrices = 1;
  // Whether the tensor's matrices are [in, out].
  bool transposed = false;
  bool stacked = false;
};

// Before 0.19, PEFT took every stack of experts to be [in, out].
bool TakesStacksAsTransposed(const Json& config) {
  const std::string version = config["peft_version"].StringOr("0.0");
  if (!version.starts_with("0.")) return false;
  int minor = 0;
  std::from_chars(version.data() + 2, version.data() + version.size(), minor);
  return minor < 19;
}

// Both stacks of a layer's experts go by the name of their module, so their sizes tell them apart.
Target TargetOf(const std::string& module, int64_t in, int64_t out, const Json& config,
                const ModelSpec& spec) {
  if (!module.ends_with(".experts") || spec.moe.experts == 0) return {module + ".weight"};
  const bool is_down = std::minmax(in, out) == std::minmax(spec.hidden_size, spec.ffn_size);
  const bool stored_transposed =
      spec.family->expert_names[0].form == FeedForwardNames::kAlternating;
  return {module + (is_down ? ".down_proj" : ".gate_up_proj"), spec.moe.experts,
          stored_transposed || TakesStacksAsTransposed(config), true};
}

struct FactorPair {
  Target target;
  MatrixSource a;
  MatrixSource b;
};

std::vector<FactorPair> TakePairs(const File& file, const TensorIndex& stored, const Json& config,
                                  const ModelSpec& spec, Binder& binder) {
  std::vector<FactorPair> pairs;
  int64_t bytes = 0;
  for (const auto& [name, down] : stored) {
    if (!name.ends_with(kDownEnding)) continue;
    const std::string stem = name.substr(0, name.size() - kDownEnding.size());
    if (!stem.starts_with(kWrapper)) continue;
    const auto up = stored.find(stem + ".lora_B.weight");
    if (up == stored.end() || down.shape.size() != 2 || up->second.shape.size() != 2 ||
        CountValues(down.shape) == 0 || up->second.shape[0] == 0) {
      Fail(Code::kBadFile, "{}: tensor {} is not one of a pair of matrices", file.name(), name);
    }
    const MatrixSource a = binder.Take(name, down.shape);
    const MatrixSource b = binder.Take(up->first, {up->second.shape[0], a.rows});
    // Each factor is held in memory, so the file's size must bound them.
    bytes += a.bytes() + b.bytes();
    if (bytes > file.size())
      Fail(Code::kUnsupported, "{} has factors that share storage", file.name());
    CheckUtf8(name, "the name of a tensor in the adapter");
    const Target target = TargetOf(ReplaceAll(stem.substr(kWrapper.size()), ".base_layer", ""),
                                   a.columns, b.rows, config, spec);
    if (a.rows % target.matrices != 0) {
      Fail(Code::kBadFile, "{}: tensor {} is not for {} experts", file.name(), name,
           target.matrices);
    }
    pairs.push_back({target, a, b});
  }
  return pairs;
}

StoredTensor Product(const FactorPair& pair, double alpha, const Json& config, const File& file) {
  const Target& target = pair.target;
  const std::shared_ptr<Factors> factors =
      Arrange(pair.a, pair.b, target.matrices, target.transposed);
  const auto rank = static_cast<double>(factors->rank);
  const double scale = alpha / (config["use_rslora"].BoolOr(false) ? std::sqrt(rank) : rank);
  for (float& value : factors->left) value *= static_cast<float>(scale);
  Shape shape = {factors->rows, factors->columns};
  if (target.stacked) shape.insert(shape.begin(), target.matrices);
  const auto rows = ConvertedInUnits(factors->columns * int64_t{sizeof(float)},
                                     [factors](int64_t first, int64_t count, std::byte* out) {
                                       factors->WriteRows(first, count, out);
                                     });
  return {file.name(), rows, 0, "F32", shape};
}

}  // namespace

LoraFile ReadLoraFile(const Folder& folder, const ModelSpec& spec) {
  const Json config = Json::Read(*folder.Open("adapter_config.json"));
  RefuseOtherAdapters(config);
  const bool pickled = folder.Has("adapter_model.bin") && !folder.Has("adapter_model.safetensors");
  const std::shared_ptr<const File> file =
      folder.Open(pickled ? "adapter_model.bin" : "adapter_model.safetensors");
  const TensorIndex stored = pickled ? ReadTorchArchive(file) : ReadSafetensorsHeader(file);
  cpu::InstructionSet();
  Binder binder(stored, folder.name());
  const std::vector<FactorPair> pairs = TakePairs(*file, stored, config, spec, binder);

  std::vector<std::string> names(pairs.size());
  std::ranges::transform(pairs, names.begin(),
                         [](const FactorPair& pair) { return pair.target.name; });
  const std::vector<double> alphas = LoraAlphas(config, names);
  TensorIndex changes;
  for (const auto& [name, pair, alpha] : std::views::zip(names, pairs, alphas)) {
    if (!changes.emplace(name, Product(pair, alpha, config, *file)).second)
      Fail(Code::kBadFile, "{} changes {} twice", file->name(), name);
  }
  const auto take_table = [&](std::string_view module, std::string_view ending) {
    const std::string name = std::format("{}{}{}", kWrapper, module, ending);
    return binder.Has(name) ? binder.Take(name, {spec.vocabulary, spec.hidden_size})
                            : MatrixSource();
  };
  const MatrixSource embedding = take_table(spec.family->decoder.embedding, ".weight");
  const MatrixSource head = take_table(spec.family->head, ".base_layer.weight");
  binder.RefuseLeftovers();
  if (changes.empty()) Fail(Code::kBadFile, "{} has no LoRA tensors", folder.name());
  return {std::move(changes), embedding, head};
}

}  // namespace mx
