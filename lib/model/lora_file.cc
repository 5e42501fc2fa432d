#include "model/lora_file.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>

#include "backends/cpu/instruction_set.h"
#include "backends/cpu/row_math.h"
#include "base/error.h"
#include "base/json.h"
#include "checkpoint/conversions.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/torch_archive.h"
#include "model/binder.h"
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
  if (!start.IsString()) return;
  Regex("^(?i:pissa|olora|corda|loftq|lora_ga|astra)", start.Where())
      .Split(start.String(), [&](std::string_view, bool matched) {
        if (matched) start.RejectAsUnsupported();
      });
}

// PEFT matches its patterns to a parameter's name if that was the target, and else to the module's.
double AlphaOf(const Json& config, std::string tensor) {
  bool by_parameter = !tensor.ends_with(".weight");
  config["target_parameters"].ForEachItem([&](const Json& target) {
    by_parameter = by_parameter || tensor.ends_with(target.String());
  });
  if (!by_parameter) tensor.resize(tensor.rfind('.'));
  std::optional<double> own;
  config["alpha_pattern"].ForEachMember([&](const std::string& pattern, const Json& alpha) {
    Regex(Concat(R"(^(.*\.)?()", pattern, ")$"), alpha.Where())
        .Split(tensor, [&](std::string_view, bool matched) {
          if (!matched) return;
          if (own.value_or(alpha.Number()) != alpha.Number())
            alpha.Reject(Concat("the only alpha for ", tensor));
          own = alpha.Number();
        });
  });
  return own.value_or(config["lora_alpha"].NumberOr(8));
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
    std::vector<float> sum(stride);
    for (int64_t row = first; row < first + count; ++row, out += columns * sizeof(float)) {
      std::ranges::fill(sum, 0);
      for (int64_t k = 0; k < rank; ++k) {
        cpu::AddScaled(&right[(row / rows * rank + k) * stride], left[row * rank + k], columns,
                       sum.data());
      }
      std::memcpy(out, sum.data(), columns * sizeof(float));
    }
  }
};

// PEFT keeps A as [matrix][rank][in] and B as [out][rank][matrix].
std::shared_ptr<Factors> Arrange(const MatrixSource& a, const MatrixSource& b, int64_t matrices,
                                 bool transposed) {
  std::vector<float> a_values(a.size());
  std::vector<float> b_values(b.size());
  a.ReadAsFloats(a_values.data());
  b.ReadAsFloats(b_values.data());
  const int64_t rank = a.rows / matrices;
  const auto factor = [&](bool of_a, int64_t matrix, int64_t k, int64_t i) {
    return of_a ? a_values[(matrix * rank + k) * a.columns + i]
                : b_values[(i * rank + k) * matrices + matrix];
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
  return version.starts_with("0.") && std::strtol(version.c_str() + 2, nullptr, 10) < 19;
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

}  // namespace

LoraFile ReadLoraFile(const Folder& folder, const ModelSpec& spec) {
  const Json config = Json::Read(*folder.Open("adapter_config.json"));
  RefuseOtherAdapters(config);
  const TensorIndex stored =
      folder.Has("adapter_model.bin") && !folder.Has("adapter_model.safetensors")
          ? ReadTorchArchive(folder.Open("adapter_model.bin"))
          : ReadSafetensorsHeader(folder.Open("adapter_model.safetensors"));
  cpu::InstructionSet();
  Binder binder(stored, folder.name());
  TensorIndex changes;
  for (const auto& [name, down] : stored) {
    if (!name.starts_with(kWrapper) || !name.ends_with(kDownEnding)) continue;
    const std::string stem = name.substr(0, name.size() - kDownEnding.size());
    const auto up = stored.find(stem + ".lora_B.weight");
    if (up == stored.end() || down.shape.size() != 2 || up->second.shape.size() != 2 ||
        CountValues(down.shape) == 0 || up->second.shape[0] == 0) {
      Fail(Code::kBadFile, down.file_name, ": tensor ", name, " is not one of a pair of matrices");
    }
    const MatrixSource a = binder.Take(name, down.shape);
    const MatrixSource b = binder.Take(up->first, {up->second.shape[0], a.rows});
    const Target target = TargetOf(ReplaceAll(stem.substr(kWrapper.size()), ".base_layer", ""),
                                   a.columns, b.rows, config, spec);
    if (a.rows % target.matrices != 0) {
      Fail(Code::kBadFile, down.file_name, ": tensor ", name, " is not for ", target.matrices,
           " experts");
    }

    const std::shared_ptr<Factors> factors = Arrange(a, b, target.matrices, target.transposed);
    const auto rank = static_cast<double>(factors->rank);
    const double scale = AlphaOf(config, target.name) /
                         (config["use_rslora"].BoolOr(false) ? std::sqrt(rank) : rank);
    for (float& value : factors->left) value *= static_cast<float>(scale);
    Shape shape = {factors->rows, factors->columns};
    if (target.stacked) shape.insert(shape.begin(), target.matrices);
    const auto rows = ConvertedInUnits(factors->columns * int64_t{sizeof(float)},
                                       [factors](int64_t first, int64_t count, std::byte* out) {
                                         factors->WriteRows(first, count, out);
                                       });
    if (!changes.try_emplace(target.name, StoredTensor{down.file_name, rows, 0, "F32", shape})
             .second) {
      Fail(Code::kBadFile, down.file_name, " changes ", target.name, " twice");
    }
  }
  const auto take_table = [&](std::string_view module, std::string_view ending) {
    const std::string name = Concat(kWrapper, module, ending);
    return binder.Has(name) ? binder.Take(name, {spec.vocabulary, spec.hidden_size})
                            : MatrixSource();
  };
  const MatrixSource embedding = take_table(spec.family->decoder.embedding, ".weight");
  const MatrixSource head = take_table(spec.family->head, ".base_layer.weight");
  binder.RefuseLeftovers();
  if (changes.empty()) Fail(Code::kBadFile, folder.name(), " has no LoRA tensors");
  return {std::move(changes), embedding, head};
}

}  // namespace mx
