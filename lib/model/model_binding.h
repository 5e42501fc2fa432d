// Finding a whole model's tensors.
#pragma once

#include <string>

#include "checkpoint/checkpoint.h"
#include "model/binder.h"
#include "model/sources.h"

namespace mx {

// Finds every tensor that the spec calls for, checks its shape, and refuses any left over. The
// tensors settle one thing that a Switch config cannot say, so `spec` may lose its experts.
ModelSources BindSources(ModelSpec& spec, const Checkpoint& checkpoint);

// Binds some of a model's tensors, under the names of transformers. The others have no file.
ModelSources BindPart(const ModelSpec& spec, TensorIndex tensors, const std::string& name);

// The same shapes with random values, in the type that the config names.
ModelSources AssumeSources(const ModelSpec& spec, const Json& config);

// Takes all the model's tensors, under the names of `spec.family`.
ModelSources BindModel(const ModelSpec& spec, Binder& binder);

// The rows of queries and keys must be in the other one.
void SetPairing(Pairing pairing, const ModelSpec& spec, ModelSources& sources);

}  // namespace mx
