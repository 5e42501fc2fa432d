// Writes a conversation through a Jinja template, and shapes messages as that template wants them.
#include <algorithm>
#include <format>
#include <set>

#include "base/error.h"
#include "chat/call_format.h"
#include "chat/prompt_encoder.h"
#include "chat/prompt_writer.h"
#include "chat/reply_parser.h"
#include "chat/strings.h"
#include "chat/template.h"
#include "chat/value_text.h"
#include "text/utf8.h"

namespace mx::chat {
namespace {

// What may have a meaning to the model without being a control token: whatever looks like <this>
// in the template, or like <|this|> in the vocabulary.
std::vector<std::string> ListTags(std::string_view source, const TokenSettings& settings) {
  constexpr size_t kLongestTag = 64;
  std::set<std::string> tags = {std::string(kThinkOpener), std::string(kThinkCloser), "</s>"};
  for (const Dict::Member& name : settings.names) tags.insert(name.second.bytes());
  for (int32_t id = 0; id < settings.tokenizer->size(); ++id) {
    const auto& [name, control] = settings.tokenizer->piece(id);
    const bool has_bars = (name.starts_with("<|") && name.ends_with("|>") && name.size() > 4) ||
                          (name.starts_with("<｜") && name.ends_with("｜>"));
    if (has_bars && !control) tags.insert(name);
  }
  for (size_t at = source.find('<'); at != source.npos; at = source.find('<', at + 1)) {
    const std::string_view rest = source.substr(at, kLongestTag);
    const size_t end = rest.find_first_of("<> \n", 1);
    if (end != rest.npos && end > 2 && rest[end] == '>') tags.emplace(rest.substr(0, end + 1));
  }
  return {tags.begin(), tags.end()};
}

class TemplateWriter final : public PromptWriter {
 public:
  TemplateWriter(const TokenSettings& settings, std::string_view source)
      : template_(source),
        source_(source),
        token_names_(settings.names),
        encoder_(std::make_shared<PromptEncoder>(settings.tokenizer, ListTags(source, settings))),
        calls_(RecognizeCalls(source)),
        has_channels_(calls_ != nullptr && calls_->shape == CallFormat::Shape::kChannels),
        thinks_(Has(source, kThinkCloser) || encoder_->IdOf(kThinkCloser)),
        shows_calls_(Has(source, "tool_calls")),
        role_names_{"system", RoleIfKnown("developer", "system"), "user", "assistant",
                    RoleIfKnown("tool_response", "tool")},
        call_role_(RoleIfKnown("assistant_tool_call", "assistant")) {
    std::set<int32_t> ends(settings.end_of_turn.begin(), settings.end_of_turn.end());
    for (const std::optional<int32_t> id : FindEnds()) {
      if (id) ends.insert(*id);
    }
    end_of_turn_.assign(ends.begin(), ends.end());
  }

  ChatPrompt Write(const Request& request) const override {
    if (calls_ == nullptr && request.UsesTools()) RejectCalls(source_);
    Text text = Render(request);
    ReplyGrammar grammar{
        .calls = has_channels_ || !request.tools.empty() ? calls_ : nullptr,
        .thinks = thinks_,
        .wraps_answer = Has(source_, "</response>") && WroteItself(text, "</response>")};
    const std::string_view trimmed = TrimWhitespace(text.bytes(), false, true);
    if (trimmed.ends_with(kThinkOpener) && text.OriginOf(trimmed.size() - 1) == Origin::kFormat) {
      grammar.begun = kThinkOpener;
    }
    ChatPrompt prompt;
    if (!request.demanded.empty()) {
      const DemandedCall demanded = DemandCall(*calls_, request);
      const std::string opening =
          std::format("{}{}", grammar.begun.empty() ? "" : kThinkCloser, demanded.opening);
      text.Append(opening);
      grammar.begun += opening;
      prompt.call_schema = demanded.schema;
    }
    prompt.ids = encoder_->Encode(text);
    prompt.text = text.bytes();
    prompt.end_of_turn = end_of_turn_;
    prompt.parser = MakeReplyParser(encoder_, grammar, prompt);
    return prompt;
  }

 private:
  static bool WroteItself(const Text& text, std::string_view word) {
    const size_t at = Find(text.bytes(), word);
    return at != std::string::npos && text.OriginOf(at) == Origin::kFormat;
  }

  Value RoleIfKnown(const char* role, const char* otherwise) const {
    const bool known =
        Has(source_, std::format("'{}'", role)) || Has(source_, std::format(R"("{}")", role));
    return known ? role : otherwise;
  }

  // A checkpoint's EOS token is not always the one with which its template closes an answer.
  std::vector<std::optional<int32_t>> FindEnds() const {
    if (has_channels_) return {encoder_->IdOf("<|return|>"), encoder_->IdOf("<|call|>")};
    try {
      const Text text = Render(Request::Parse(R"({"add_generation_prompt": false, "messages": [
          {"role": "user", "content": "?"}, {"role": "assistant", "content": "answer!"}]})"));
      constexpr std::string_view kAnswer = "answer!";
      const size_t at = text.bytes().rfind(kAnswer);
      if (at == std::string::npos) return {};
      const std::string_view rest = std::string_view(text.bytes()).substr(at + kAnswer.size());
      return {encoder_->Leading(TrimWhitespace(rest, true, false))};
    } catch (const Error&) {
      return {};  // a template may refuse this conversation and take others
    }
  }

  Text Render(const Request& request) const {
    Dict variables = token_names_;
    variables.Set("documents", nullptr);
    for (const auto& [name, value] : request.variables) variables.Set(name, value);
    List messages;
    for (const Message& message : request.messages) messages.emplace_back(Describe(message));
    variables.Set("messages", std::move(messages));
    variables.Set("tools", request.tools.empty() ? Value(nullptr) : request.tools);
    variables.Set("add_generation_prompt", request.add_generation_prompt);
    return template_.Render(variables);
  }

  Dict Describe(const Message& message) const {
    Dict described;
    for (const auto& [key, value] : message.given.dict()) {
      if (!value.IsAbsent() && key.bytes() != "tool_calls") described.Set(key, value);
    }
    described.Set("role", role_names_[static_cast<size_t>(message.role)]);
    Text content = Join(message.parts, Text("\n"));
    if (message.role == Role::kAssistant) content = Text(content.bytes(), Origin::kModel);
    described.Set("content", content);
    if (!message.calls.empty()) DescribeCalls(message, content, described);

    // Harmony has one place for either the reasoning before a call or the content beside it.
    const Value reasoning = message.given["reasoning_content"];
    if (has_channels_ && reasoning.IsTrue() && (message.calls.empty() || content.size() == 0)) {
      described.Set("thinking", reasoning);
    }
    return described;
  }

  void DescribeCalls(const Message& message, Text content, Dict& described) const {
    if (has_channels_ && message.calls.size() > 1) {
      Fail(Code::kUnsupported,
           "{}.tool_calls has {} calls, but the Harmony format takes one in each message",
           message.place, message.calls.size());
    }
    List calls;
    for (const Call& call : message.calls) {
      const Dict function = {{"name", call.name}, {"arguments", call.arguments}};
      // Harmony's first template looks for the name and the arguments in the call itself.
      Dict whole = has_channels_ ? function : Dict();
      if (!call.id.IsAbsent()) whole.Set("id", call.id);
      whole.Set("type", "function");
      whole.Set("function", function);
      calls.emplace_back(shows_calls_ ? whole : function);
    }
    if (shows_calls_) return described.Set("tool_calls", calls);

    // Granite's templates would drop the calls, so they go where the model wrote them.
    if (Equal(call_role_, "assistant")) content.Append(calls_->opening);
    described.Set("role", call_role_);
    described.Set("content", content.Append(WriteJson(calls)));
  }

  Template template_;
  std::string source_;
  Dict token_names_;
  std::shared_ptr<const PromptEncoder> encoder_;
  const CallFormat* calls_;
  bool has_channels_;
  bool thinks_;
  bool shows_calls_;
  List role_names_;
  Value call_role_;
  std::vector<int32_t> end_of_turn_;
};

}  // namespace

std::shared_ptr<const PromptWriter> MakeTemplateWriter(const TokenSettings& settings,
                                                       std::string_view source) {
  return std::make_shared<TemplateWriter>(settings, source);
}

}  // namespace mx::chat
