#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/pinned.h"
#include "chat/chat.h"
#include "chat/request.h"

namespace mx::chat {

// What a checkpoint says about its tokens, beside the vocabulary.
struct TokenSettings {
  std::shared_ptr<const Tokenizer> tokenizer;
  // Such as bos_token, for templates.
  Dict names = {};
  std::vector<int32_t> end_of_turn = {};
};

// One way to write a conversation. Immutable.
class PromptWriter : Pinned {
 public:
  virtual ~PromptWriter() = default;
  virtual ChatPrompt Write(const Request& request) const = 0;
};

// Mistral's own format. Null unless the vocabulary is one of Mistral's for SentencePiece, and the
// template, which may be empty, stands for that format.
std::shared_ptr<const PromptWriter> MakeMistralWriter(const TokenSettings& settings,
                                                      std::string_view template_source);
std::shared_ptr<const PromptWriter> MakeTemplateWriter(const TokenSettings& settings,
                                                       std::string_view source);

}  // namespace mx::chat
