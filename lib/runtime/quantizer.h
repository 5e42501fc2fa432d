#pragma once

#include <string_view>

#include "checkpoint/checkpoint.h"
#include "runtime/blueprint.h"

namespace mx {

// Writes the checkpoint as one GGUF file. Of the options, it reads `threads` and `progress`.
void Quantize(const Checkpoint& checkpoint, std::string_view recipe_name,
              const ModelOptions& options, const Path& output);

}  // namespace mx
