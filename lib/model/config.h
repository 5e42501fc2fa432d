// Reading config.json into a ModelSpec. Each line of descent has its own keys.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/json.h"
#include "model/spec.h"

namespace mx {

// Well above any real checkpoint, and low enough that no product of sizes overflows.
constexpr int64_t kMaxLayers = 1024;
constexpr int64_t kMaxWidth = 1 << 18;
constexpr int64_t kMaxHeads = 1024;
constexpr int64_t kMaxHeadSize = 1024;

// A config with its family's defaults behind it. A key that is null does not take the default.
class Settings {
 public:
  Settings(const Json& config, const Family& family)
      : config_(config), defaults_(Json::Parse(family.config_defaults, family.model_type)) {}

  Json operator[](std::string_view key) const {
    return config_.Has(key) || !defaults_.Has(key) ? config_[key] : defaults_[key];
  }

 private:
  Json config_;
  Json defaults_;
};

float Positive(const Json& value);
// The experts in each of so many layers, within the limits.
int64_t ParseExpertCount(const Json& count, int64_t sparse_layers);

void ParseLlamaConfig(const Settings& settings, ModelSpec& spec);
void ParseT5Config(const Settings& settings, ModelSpec& spec);

}  // namespace mx
