#pragma once

#include <span>

#include "backends/backend.h"

namespace mx::cpu {

// Routes one row, as Routing describes. `logits` already has its bias, and is overwritten.
void ChooseExperts(const RouterRule& rule, const float* choice_bias, std::span<float> logits,
                   std::span<float> probabilities, std::span<Choice> choices);

}  // namespace mx::cpu
