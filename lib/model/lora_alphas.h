#pragma once

#include <string>
#include <vector>

#include "base/json.h"

namespace mx {

// What adapter_config.json gives each of the tensors that the adapter changes.
std::vector<double> LoraAlphas(const Json& config, std::vector<std::string> tensors);

}  // namespace mx
