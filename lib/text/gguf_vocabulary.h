// The tokenizer inside a GGUF file, read and written.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "text/tokenizer.h"

namespace mx {

// The same codes as SentencePiece's.
enum class TokenType : uint8_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

// A whole tokenizer.json, which says more than GGUF's own keys can.
constexpr std::string_view kWholeTokenizerKey = "tokenizer.huggingface.json";

bool HasGgufVocabulary(const Json& metadata);
// Its BOS token is left to the caller.
std::shared_ptr<Tokenizer> OpenGgufVocabulary(const Json& metadata);
bool AddsBosByDefault(const Json& metadata);

// Adds the folder's tokenizer, padded to `size` tokens, and its chat templates.
void DescribeTokenizerForGguf(const Folder& folder, int64_t size, JsonObject& metadata);

}  // namespace mx
