#pragma once

#include <memory>

#include "text/tokenizer.h"

namespace mx {

// Reads a tokenizer.json that holds a SentencePiece-style or a byte-level BPE vocabulary.
std::shared_ptr<Tokenizer> OpenJsonTokenizer(const Path& file);

}  // namespace mx
