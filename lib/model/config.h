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
constexpr int64_t kMaxContext = 1 << 24;

// A config with its family's defaults behind it. A key that is null does not take the default.
class Settings {
 public:
  Settings(const Json& config, const Family& family);

  Json operator[](std::string_view key) const;
  // Absent unless the config has the key under its family's own name for it.
  Json Aliased(std::string_view key) const;
  Json Default(std::string_view key) const { return defaults_[key]; }
  bool Knows(std::string_view key) const { return defaults_.Has(key); }
  // Absent for a family that does not know the key, whose maths it would not change.
  Json IfKnown(std::string_view key) const { return Knows(key) ? (*this)[key] : defaults_[key]; }

 private:
  Json config_;
  Json defaults_;
  Json aliases_;
};

float Positive(const Json& value);
// The experts in each of so many layers, within the limits.
int64_t ParseExpertCount(const Json& count, int64_t sparse_layers);

// Sets the frequencies of `turned_size` numbers, and scales attention as the kind of RoPE asks.
void ParseRope(const Settings& settings, int64_t turned_size, ModelSpec& spec);
// How the frequencies are scaled; absent if they are not.
Json RopeScaling(const Settings& settings);
// Finds the sparse layers, their experts and their router.
void ParseExperts(const Settings& settings, ModelSpec& spec);

void ParseLlamaConfig(const Settings& settings, ModelSpec& spec);
void ParseT5Config(const Settings& settings, ModelSpec& spec);

}  // namespace mx
