#include "model/lora_alphas.h"

#include <format>
#include <map>
#include <optional>

#include "base/error.h"
#include "checkpoint/limits.h"
#include "text/regex.h"

namespace mx {
namespace {

// Each is tried on every tensor.
constexpr int64_t kMaxLoraPatterns = 1024;

// PEFT matches its patterns to a parameter's name if that was the target, and else to the module's.
void CutToMatchedName(const Json& parameters, std::string& tensor) {
  bool by_parameter = !tensor.ends_with(".weight");
  parameters.ForEachItem([&](const Json& target) {
    by_parameter = by_parameter || tensor.ends_with(target.String());
  });
  if (!by_parameter) tensor.resize(tensor.rfind('.'));
}

}  // namespace

std::vector<double> LoraAlphas(const Json& config, std::vector<std::string> tensors) {
  const std::string source = config.Where();
  const Json parameters = config["target_parameters"];
  CheckLimit(parameters.Size(), kMaxLoraPatterns, source, "target_parameters");
  std::map<std::string_view, std::optional<double>> own;
  for (std::string& tensor : tensors) {
    CutToMatchedName(parameters, tensor);
    own[tensor];
  }

  int64_t patterns = 0;
  config["alpha_pattern"].ForEachMember([&](std::string_view pattern, const Json&) {
    if (!own.contains(pattern))
      CheckLimit(++patterns, kMaxLoraPatterns, source, "patterns in alpha_pattern");
  });
  config["alpha_pattern"].ForEachMember([&](std::string_view pattern, const Json& alpha) {
    const auto give = [&](auto& entry) {
      if (entry.second.value_or(alpha.Number()) != alpha.Number())
        alpha.Reject(std::format("the only alpha for {}", entry.first));
      entry.second = alpha.Number();
    };
    // Some ways of training list every module by its whole name.
    if (const auto named = own.find(pattern); named != own.end()) return give(*named);
    const Regex regex(std::format(R"(^(.*\.)?({})$)", pattern),
                      std::format("{}: alpha_pattern.{}", source, pattern));
    for (auto& entry : own) {
      if (regex.IsIn(entry.first)) give(entry);
    }
  });

  const double usual = config.Has("lora_alpha") ? config["lora_alpha"].Number() : 8;
  std::vector<double> alphas;
  alphas.reserve(tensors.size());
  for (const std::string& tensor : tensors) alphas.push_back(own[tensor].value_or(usual));
  return alphas;
}

}  // namespace mx
