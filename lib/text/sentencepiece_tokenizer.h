#pragma once

#include <memory>

#include "text/tokenizer.h"

namespace mx {

// Reads a SentencePiece model, and the tokens that its `folder`, if it has one, adds to it.
std::shared_ptr<Tokenizer> OpenSentencePiece(const File& file, const Folder* folder);

}  // namespace mx
