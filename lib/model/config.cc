#include "model/config.h"

#include <algorithm>
#include <utility>

#include "moe/placement.h"

namespace mx {
namespace {

// The object that holds the end of a path such as "a.b", and that end.
std::pair<Json, std::string_view> Follow(Json holder, std::string_view path) {
  for (size_t dot = path.find('.'); dot != std::string_view::npos; dot = path.find('.')) {
    holder = holder[path.substr(0, dot)];
    path.remove_prefix(dot + 1);
  }
  return {holder, path};
}

}  // namespace

Settings::Settings(const Json& config, const Family& family)
    : config_(config),
      defaults_(Json::Parse(family.config_defaults, family.model_type)),
      aliases_(Json::Parse(family.config_aliases, family.model_type)) {}

Json Settings::operator[](std::string_view key) const {
  if (const Json path = aliases_[key]) {
    const auto [holder, name] = Follow(config_, path.String());
    if (holder.Has(name) || (!config_.Has(key) && !defaults_.Has(key))) return holder[name];
  }
  return config_.Has(key) || !defaults_.Has(key) ? config_[key] : defaults_[key];
}

Json Settings::Aliased(std::string_view key) const {
  if (!aliases_[key]) return aliases_[key];
  const auto [holder, name] = Follow(config_, aliases_[key].String());
  return holder[name];
}

float Positive(const Json& value) {
  const double number = value.Number();
  if (!(number >= 1e-30 && number <= 1e30)) value.Reject("a positive number");
  return static_cast<float>(number);
}

int64_t ParseExpertCount(const Json& count, int64_t sparse_layers) {
  return count.Integer(1, std::min(kMaxExperts, kMaxExpertsInAll / sparse_layers));
}

}  // namespace mx
