#pragma once

#include "base/folder.h"
#include "model/sources.h"

namespace mx {

// Makes the sources read as the model with a PEFT LoRA adapter merged in. A floating-point matrix
// keeps its type. One of blocks gets the finest, since rounding as coarsely would drown the change.
void MergeAdapter(const Folder& folder, const ModelSpec& spec, ModelSources& sources);

}  // namespace mx
