// The first byte chooses a format, the rest of its line is a request, and then comes the reply.
#include <algorithm>
#include <memory>

#include "chat/json_reader.h"
#include "chat/request.h"
#include "fuzz/passes.h"
#include "fuzz/target.h"
#include "runtime/chat_turn.h"
#include "support/listed_tokenizer.h"

namespace mx::fuzz {
namespace {

// A control token that no format writes.
constexpr int32_t kForbiddenToken = 10;

struct ChatModel {
  std::shared_ptr<const test::ListedTokenizer> tokenizer;
  std::shared_ptr<const ChatFormat> format;
};

std::map<int32_t, Piece> ChatPieces() {
  std::map<int32_t, Piece> pieces;
  for (const char* name :
       {"<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[TOOL_CALLS]", "[AVAILABLE_TOOLS]",
        "[/AVAILABLE_TOOLS]", "[TOOL_RESULTS]", "[/TOOL_RESULTS]", "<|never|>", "<|start|>",
        "<|end|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|call|>", "<|tool_call|>"}) {
    pieces.emplace(pieces.size(), Piece{name, /*control=*/true});
  }
  for (const char* name : {"<think>", "</think>", "<tool_call>", "</tool_call>", "<｜tool▁sep｜>",
                           "<｜tool▁call▁begin｜>", "\": ", "é\n"}) {
    pieces.emplace(pieces.size(), Piece{name});
  }
  return pieces;
}

ChatModel MistralModel(int version) {
  std::map<int32_t, Piece> pieces = ChatPieces();
  const int32_t spare_tokens = version > 1 ? 768 : 0;
  pieces[16289 + spare_tokens] = {"INST"};
  pieces[31999 + spare_tokens] = {};
  if (version == 1) pieces.erase(3);
  if (version == 3) pieces[99] = {"[REFERENCE_DOC_19]", /*control=*/true};
  const auto tokenizer = std::make_shared<test::ListedTokenizer>(pieces, /*first_byte=*/1000);
  return {tokenizer, ChatFormat::Open(tokenizer)};
}

// The signs are what the format of calls is known by.
ChatModel TemplateModel(const std::string& signs, const std::string& calls = "tool_calls") {
  const auto tokenizer = std::make_shared<test::ListedTokenizer>(ChatPieces(), /*first_byte=*/100);
  return {tokenizer, ChatFormat::Open(tokenizer)->WithTemplate("{# " + signs + R"( #}
{{ tools | tojson(indent=1) if tools }}{{ '<response></response>' if wraps }}{{ documents }}
{% for m in messages %}<|start|>{{ m.role }} {{ m.thinking }}{{ m.content.split('</think>')[-1] }}
{{ m.get(')" + calls + R"(') }}</s>{% endfor %}
{% if add_generation_prompt %}<|start|>{{ '<think>\n' if thinks }}{% endif %})")};
}

// The deltas must join to the message.
std::string ParseReply(ReplyParser& parser, const std::vector<int32_t>& ids) {
  ReplyDelta whole;
  const auto add = [&](const ReplyDelta& delta) {
    Require(!chat::ParseJson(delta.ToJson()).IsAbsent(), "a delta is JSON");
    whole.content += delta.content;
    whole.reasoning += delta.reasoning;
  };
  for (const int32_t id : ids) add(parser.Push(id));
  add(parser.Finish());
  std::string text = parser.Message();
  const chat::Value message = chat::Request::Parse("[" + text + "]").messages[0].given;
  const auto member = [&](const char* key) {
    return message[key].IsAbsent() ? "" : message[key].bytes();
  };
  Require(member("content") == whole.content && member("reasoning_content") == whole.reasoning,
          "the deltas join to the message");
  return text;
}

}  // namespace

MX_FUZZ_TARGET(chat, bytes) {
  static const ChatModel models[] = {
      TemplateModel("no calls"),
      MistralModel(1),
      MistralModel(2),
      MistralModel(3),
      TemplateModel("<tool_call> arguments"),
      TemplateModel("<|tool_call|> <|start_of_role|>", "nothing"),
      TemplateModel("<|tool_call|> <|start_of_role|>tools< 'assistant_tool_call'", "nothing"),
      TemplateModel("<｜tool▁call▁begin｜> <｜tool▁sep｜>"),
      TemplateModel("<|channel|> <|message|> 'developer'"),
      TemplateModel("[TOOL_CALLS]")};
  if (bytes.empty()) return;
  const auto& [tokenizer, format] = models[uint8_t(bytes[0] - '0') % std::size(models)];
  const size_t line_end = std::min(bytes.find('\n', 1), bytes.size());
  const std::string_view request = bytes.substr(1, line_end - 1);
  const std::string_view reply = bytes.substr(line_end);

  const ChatTurn turn(*format, request);
  Require(std::ranges::count(turn.prompt.ids, kForbiddenToken) == 0, "a user's text stays text");
  const ChatPrompt again = format->Render(request);
  const auto parse = [&](const ChatPrompt& prompt, bool in_pieces) {
    return ParseReply(*prompt.parser, tokenizer->Spell(reply, /*controls=*/true, !in_pieces));
  };
  Require(Passes([&] {
            Require(parse(turn.prompt, false) == parse(again, true), "tokens' ends do not matter");
          }),
          "any reply gives a message that can go into a request");
}

}  // namespace mx::fuzz
