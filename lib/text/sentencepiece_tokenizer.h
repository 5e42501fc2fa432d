#pragma once

#include <memory>
#include <optional>

#include "text/tokenizer.h"

namespace mx {

// Reads a tokenizer.model, and the tokens that the model's `folder` adds to it.
std::shared_ptr<Tokenizer> OpenSentencePiece(const Path& file, const std::optional<Path>& folder);

}  // namespace mx
