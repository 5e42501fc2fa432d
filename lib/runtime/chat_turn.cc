#include "runtime/chat_turn.h"

#include <utility>

namespace mx {

std::shared_ptr<const ChatFormat> ChatFormatOf(const Checkpoint& checkpoint,
                                               std::shared_ptr<const Tokenizer> tokenizer) {
  return checkpoint.folder() != nullptr
             ? ChatFormat::Open(std::move(tokenizer), *checkpoint.folder())
             : ChatFormat::OpenGguf(std::move(tokenizer), checkpoint.settings());
}

ChatTurn::ChatTurn(const ChatFormat& format, std::string_view request)
    : prompt(format.Render(request)) {
  this->request = request;  // now that it is known to be within the limit
  if (!prompt.response_schema.empty()) {
    schema = CompileSchema(prompt.response_schema, kResponseSchemaPlace);
  }
  if (must_call_tool()) schema = CompileSchema(prompt.call_schema, "the tools' parameters");
}

}  // namespace mx
