#pragma once

#include <memory>
#include <string>

#include "chat/call_format.h"
#include "chat/chat.h"
#include "chat/prompt_encoder.h"

namespace mx::chat {

constexpr std::string_view kThinkOpener = "<think>";
constexpr std::string_view kThinkCloser = "</think>";

struct ReplyGrammar {
  // Null where no call is to be looked for.
  const CallFormat* calls = nullptr;
  // Whether the reply may start with reasoning between <think> and </think>.
  bool thinks = false;
  // Whether the answer stands between <response> and </response>.
  bool wraps_answer = false;
  // The start of the reply, which is in the prompt already.
  std::string begun = {};
};

std::unique_ptr<ReplyParser> MakeReplyParser(std::shared_ptr<const PromptEncoder> encoder,
                                             const ReplyGrammar& grammar, const ChatPrompt& prompt);

}  // namespace mx::chat
