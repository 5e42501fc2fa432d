#pragma once

#include <memory>

#include "text/tokenizer.h"

namespace mx {

// Reads a tokenizer.json that holds a unigram, a SentencePiece-style BPE or a byte-level
// vocabulary.
std::shared_ptr<Tokenizer> OpenJsonTokenizer(const Json& file);

}  // namespace mx
