// Conversations in the OpenAI shape: from a request to token ids, and from ids to a reply.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/folder.h"
#include "base/json.h"
#include "base/pinned.h"
#include "text/tokenizer.h"

namespace mx {

// What some tokens added to a reply. The deltas of a reply join to its message.
struct ReplyDelta {
  struct ToolCall {
    int64_t index = 0;
    std::string id;
    std::string name;
    std::string arguments;  // a JSON object
  };

  bool empty() const { return content.empty() && reasoning.empty() && tool_calls.empty(); }
  // As the `delta` of a streamed OpenAI chunk.
  std::string ToJson() const;

  // Both hold whole characters.
  std::string content;
  std::string reasoning;
  // A call comes once, when it is complete.
  std::vector<ToolCall> tool_calls;
};

// Takes one reply apart. It never fails on what a model says: a broken call becomes content.
class ReplyParser : Pinned {
 public:
  virtual ~ReplyParser() = default;

  // Takes every generated token, control tokens included. The one that ends the turn is optional.
  virtual ReplyDelta Push(int32_t id) = 0;
  // Ends the reply, for whatever reason, and gives out what was held back.
  virtual ReplyDelta Finish() = 0;

  // The assistant's message so far, as JSON that can go back into a request.
  virtual std::string Message() const = 0;
  virtual bool has_tool_calls() const = 0;
};

// An assistant's message, as JSON, with other content.
std::string WithContent(std::string_view message, std::string_view content);

constexpr const char* kResponseSchemaPlace = "response_format.json_schema.schema";

struct ChatPrompt {
  // The whole conversation, with a BOS token if the format has one.
  std::vector<int32_t> ids;
  // For people to read. Encoding it again would not give `ids`.
  std::string text;
  // Any of these ends the reply.
  std::vector<int32_t> end_of_turn;
  // Set where tool_choice demands a call. Then `ids` already end with the tokens that open the
  // call, and the reply must be JSON that fits this JSON Schema, then the end of the turn.
  std::string call_schema;
  // The JSON Schema that response_format asks for, if it does.
  std::string response_schema;
  // For the tokens that follow `ids`. It keeps what it needs of the format alive.
  std::unique_ptr<ReplyParser> parser;
};

// How one model writes conversations. Immutable, and safe to share between threads.
class ChatFormat : Pinned {
 public:
  // A missing or broken template is not an error here, but in Render. Both copy what they need.
  static std::shared_ptr<const ChatFormat> Open(std::shared_ptr<const Tokenizer> tokenizer,
                                                const Folder& folder);
  static std::shared_ptr<const ChatFormat> OpenGguf(std::shared_ptr<const Tokenizer> tokenizer,
                                                    const Json& metadata);
  // For a tokenizer that was opened from a single file.
  static std::shared_ptr<const ChatFormat> Open(std::shared_ptr<const Tokenizer> tokenizer);

  virtual ~ChatFormat() = default;

  // The same model with the caller's Jinja template. Fails at once if that does not parse.
  virtual std::shared_ptr<const ChatFormat> WithTemplate(std::string_view source) const = 0;

  // `request` is a list of messages, or an object with `messages` and optionally `tools`,
  // `tool_choice`, `parallel_tool_calls`, `response_format`, `add_generation_prompt` (true by
  // default) and `chat_template_kwargs`. Others, such as `temperature`, are left to the caller.
  // Fails with kInvalidArgument for a bad request, and kUnsupported where the model cannot do it.
  virtual ChatPrompt Render(std::string_view request) const = 0;
};

}  // namespace mx
