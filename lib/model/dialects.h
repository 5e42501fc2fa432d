// Mistral's and GGUF's ways of describing a model, in the terms of transformers.
#pragma once

#include "base/json.h"
#include "checkpoint/checkpoint.h"
#include "model/families.h"
#include "text/tokenizer.h"

namespace mx {

// The checkpoint's settings as config.json would give them.
Json ConfigOf(const Checkpoint& checkpoint);
// Likewise for generation_config.json; absent if there is none.
Json GenerationConfigOf(const Checkpoint& checkpoint);

bool HasTokenizer(const Checkpoint& checkpoint);
std::shared_ptr<const Tokenizer> TokenizerOf(const Checkpoint& checkpoint);

// The family with the dialect's tensor names.
Family Spelled(const Family& family, Dialect dialect);

}  // namespace mx
