#pragma once

#include <memory>
#include <string>
#include <vector>

#include "text/added_tokens.h"
#include "text/tokenizer.h"

namespace sentencepiece {
class ModelProto;
}  // namespace sentencepiece

namespace mx {

// Reads a SentencePiece model, and the tokens that its `folder`, if it has one, adds to it.
std::shared_ptr<Tokenizer> OpenSentencePiece(const File& file, const Folder* folder);
std::shared_ptr<Tokenizer> OpenSentencePiece(sentencepiece::ModelProto model,
                                             const std::string& name,
                                             const std::vector<AddedToken>& added);

// Fine-tunes list their own tokens in one of three places, by transformers version.
std::vector<AddedToken> ReadAddedTokens(const Folder& folder);

}  // namespace mx
