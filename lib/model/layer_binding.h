// Finding one layer's tensors.
#pragma once

#include <algorithm>
#include <format>
#include <span>
#include <string>

#include "base/error.h"
#include "model/binder.h"
#include "model/sources.h"
#include "text/utf8.h"

namespace mx {

// The first spelling that is in use, or else the first of all, so that an error can name it.
template <class Spelling, class InUse>
const Spelling& Pick(std::span<const Spelling> spellings, InUse in_use) {
  const auto found = std::ranges::find_if(spellings, in_use);
  return found == spellings.end() ? spellings[0] : *found;
}

inline std::string WeightName(std::string_view module) { return std::format("{}.weight", module); }

std::string Fill(std::string_view pattern, const auto& part) {
  return ReplaceAll(pattern, "{}", std::format("{}", part));
}

// Its name less ".weight".
std::string RouterName(const Family& family, const std::string& prefix, const Binder& binder);

// `index` counts within the stack, and `number` within the model.
LayerSources BindLayer(const ModelSpec& spec, const StackNames& names, int64_t index,
                       int64_t number, Binder& binder, std::vector<ExpertSource>& experts);

}  // namespace mx
