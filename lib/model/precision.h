#pragma once

#include <cstdint>

#include "base/function_ref.h"
#include "model/sources.h"

namespace mx {

// Decides what each matrix is loaded as. `bytes` gives the memory that one takes in a format.
void ChooseFormats(WeightFormat requested,
                   FunctionRef<int64_t(const MatrixSource&, WeightFormat)> bytes,
                   ModelSources& sources);

}  // namespace mx
