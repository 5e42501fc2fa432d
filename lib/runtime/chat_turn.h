#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "chat/chat.h"
#include "checkpoint/checkpoint.h"
#include "schema/constraint.h"

namespace mx {

std::shared_ptr<const ChatFormat> ChatFormatOf(const Checkpoint& checkpoint,
                                               std::shared_ptr<const Tokenizer> tokenizer);

// A chat request, ready to be answered.
struct ChatTurn {
  ChatTurn(const ChatFormat& format, std::string_view request);

  bool must_call_tool() const { return !prompt.call_schema.empty(); }

  std::string request;
  ChatPrompt prompt;
  // That of a call that tool_choice demands, or else of the response_format. It may be null.
  std::shared_ptr<const Schema> schema;
};

}  // namespace mx
