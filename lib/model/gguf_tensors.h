#pragma once

#include <string>
#include <vector>

#include "model/sources.h"

namespace mx {

struct TensorParts {
  std::string name;
  Shape shape;
  // Its rows, from the first to the last.
  std::vector<MatrixSource> parts;
};

// The tensors that a GGUF file of this model has.
std::vector<TensorParts> ListForGguf(ModelSpec spec, const Json& config, ModelSources sources);

}  // namespace mx
