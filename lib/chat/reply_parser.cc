#include "chat/reply_parser.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/digest.h"
#include "chat/json_reader.h"
#include "chat/strings.h"
#include "chat/value_text.h"
#include "text/text_stream.h"
#include "text/utf8.h"

namespace mx {
namespace chat {
namespace {

// Stands before a control token's name. It is not UTF-8, so no text can pose as that token.
constexpr char kControlFlag = '\xFF';
constexpr std::string_view kJsonSpace = " \t\r\n";

Dict DescribeCall(const ReplyDelta::ToolCall& call) {
  return {{"id", Text(call.id)},
          {"type", "function"},
          {"function", Dict{{"name", Text(call.name)}, {"arguments", Text(call.arguments)}}}};
}

// Finds where a JSON object or list ends, a byte at a time.
class JsonEnd {
 public:
  bool begun() const { return depth_ > 0; }

  bool IsAt(char byte) {
    if (std::exchange(escaped_, false)) return false;
    if (byte == '"') in_string_ = !in_string_;
    escaped_ = in_string_ && byte == '\\';
    if (in_string_) return false;
    if (byte == '{' || byte == '[') ++depth_;
    return (byte == '}' || byte == ']') && --depth_ == 0;
  }

 private:
  int64_t depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
};

class MarkedReplyParser final : public ReplyParser {
 public:
  MarkedReplyParser(std::shared_ptr<const PromptEncoder> encoder, const ReplyGrammar& grammar,
                    const ChatPrompt& prompt)
      : encoder_(std::move(encoder)),
        stream_(encoder_->tokenizer()),
        end_of_turn_(prompt.end_of_turn) {
    digest_.Add(prompt.text);
    AddMarkers(grammar);
    pending_ = Flagged(grammar.begun);
    Advance(/*at_end=*/false);
  }

  ReplyDelta Push(int32_t id) override {
    ended_ |= std::ranges::count(end_of_turn_, id) > 0;
    if (ended_) return {};
    stream_.Push(id, pending_);
    if (const Piece& piece = encoder_->tokenizer().piece(id); piece.control) {
      const std::string name = kControlFlag + piece.bytes;
      const auto is_it = [&](const Marker& marker) { return marker.text == name; };
      if (name == after_name_ || std::ranges::any_of(markers_, is_it)) pending_ += name;
    }
    Advance(/*at_end=*/false);
    return TakeDelta();
  }

  ReplyDelta Finish() override {
    ended_ = true;
    stream_.Flush(pending_);
    Advance(/*at_end=*/true);
    if (part_ == Part::kCall) GiveUpCall();
    if (part_ == Part::kHeader && !Has(header_, "<|")) Write(delta_.content, header_);
    if (part_ != Part::kReasoning && !skips_space_) delta_.content += space_;
    part_ = Part::kContent;
    space_.clear();
    return TakeDelta();
  }

  std::string Message() const override {
    const bool only_calls = has_tool_calls() && whole_.content.empty();
    Dict message = {{"role", "assistant"},
                    {"content", only_calls ? Value(nullptr) : Text(whole_.content)}};
    if (!whole_.reasoning.empty()) message.Set("reasoning_content", Text(whole_.reasoning));
    List calls;
    for (const auto& call : whole_.tool_calls) calls.emplace_back(DescribeCall(call));
    if (has_tool_calls()) message.Set("tool_calls", calls);
    return WriteJson(message).bytes();
  }

  bool has_tool_calls() const override { return !whole_.tool_calls.empty(); }

 private:
  // kStart and kAfterCall last until there is content. kHeader is the head of a message on a
  // channel, and kChannel whatever that header announces.
  enum class Part : uint8_t { kStart, kReasoning, kContent, kCall, kAfterCall, kHeader, kChannel };
  struct Marker {
    Part in;
    std::string text;
    Part next;
  };

  std::string Flagged(std::string_view text) const {
    return encoder_->FlagControls(text, kControlFlag);
  }

  void AddMarkers(const ReplyGrammar& grammar) {
    const auto add = [&](std::initializer_list<Part> parts, std::string_view text, Part next) {
      for (const Part part : parts) markers_.push_back({part, Flagged(text), next});
    };
    if (grammar.calls != nullptr && grammar.calls->shape == CallFormat::Shape::kChannels) {
      part_ = Part::kHeader;
      add({Part::kHeader}, "<|message|>", Part::kChannel);
      for (const char* name : {"<|channel|>", "<|constrain|>", "<|start|>"}) {
        add({Part::kHeader}, name, Part::kHeader);
      }
      return add({Part::kReasoning, Part::kContent, Part::kAfterCall}, "<|end|>", Part::kHeader);
    }
    const std::initializer_list<Part> answer = {Part::kStart, Part::kContent, Part::kAfterCall};
    if (grammar.thinks) {
      add({Part::kStart}, kThinkOpener, Part::kReasoning);
      add({Part::kReasoning}, kThinkCloser, Part::kContent);
    }
    if (grammar.wraps_answer) {
      for (const char* name : {"<response>", "</response>"}) add(answer, name, Part::kContent);
    }
    if (grammar.calls == nullptr) return;
    after_name_ = Flagged(grammar.calls->after_name);
    for (const std::string_view name : grammar.calls->openers) add(answer, name, Part::kCall);
    for (const std::string_view name : grammar.calls->framing) {
      const bool comes_first = grammar.calls->opening.starts_with(name);
      for (const Part part : answer) {
        if (comes_first || part == Part::kAfterCall) add({part}, name, Part::kAfterCall);
      }
    }
  }

  void Advance(bool at_end) {
    std::string_view rest = pending_;
    while (!rest.empty()) {
      if (part_ == Part::kCall) {
        ReadCall(rest);
        continue;
      }
      const auto marker = std::ranges::find_if(markers_, [&](const Marker& each) {
        return each.in == part_ &&
               (rest.starts_with(each.text) || (!at_end && each.text.starts_with(rest)));
      });
      if (marker == markers_.end()) {
        const std::string_view character = rest.substr(0, FirstCharacter(rest).length);
        rest.remove_prefix(character.size());
        ReadCharacter(character);
      } else if (rest.starts_with(marker->text)) {
        rest.remove_prefix(marker->text.size());
        Pass(*marker);
      } else {
        break;
      }
    }
    pending_.erase(0, pending_.size() - rest.size());
  }

  // Whitespace waits, because it is dropped on either side of a marker.
  void ReadCharacter(std::string_view character) {
    if (part_ == Part::kHeader) {
      header_ += character;
    } else if (kJsonSpace.contains(character)) {
      space_ += character;
    } else {
      if (part_ != Part::kReasoning) part_ = Part::kContent;
      Write(part_ == Part::kReasoning ? delta_.reasoning : delta_.content, character);
    }
  }

  void Write(std::string& target, std::string_view text) {
    const bool has_text = !target.empty() ||
                          !(&target == &delta_.content ? whole_.content : whole_.reasoning).empty();
    // Two stretches of one text do not run together.
    if (skips_space_) space_ = has_text ? "\n" : "";
    target += std::exchange(space_, "");
    for (const char byte : text) {
      if (byte != kControlFlag) target += byte;
    }
    skips_space_ = false;
  }

  void Pass(const Marker& marker) {
    if (marker.in == Part::kHeader) header_ += " " + marker.text;
    part_ = marker.next == Part::kChannel ? ReadHeader() : marker.next;
    if (part_ == Part::kCall) {
      // Nothing is dropped yet, as this may turn out to be content.
      opener_ = marker.next == Part::kCall ? marker.text : "";
      json_end_ = {};
    } else {
      skips_space_ = true;
    }
  }

  Part ReadHeader() {
    const std::string header = std::exchange(header_, "");
    const size_t recipient = header.find("to=");
    if (recipient == header.npos)
      return Has(header, "analysis") ? Part::kReasoning : Part::kContent;
    std::string_view name = std::string_view(header).substr(recipient + 3);
    if (constexpr std::string_view kGroup = "functions."; name.starts_with(kGroup)) {
      name.remove_prefix(kGroup.size());
    }
    name_ = name.substr(0, name.find_first_of(kJsonSpace));
    return Part::kCall;
  }

  void ReadCall(std::string_view& rest) {
    constexpr size_t kLongestLead = 256;
    const char byte = rest[0];
    if (!json_end_.begun()) {
      const bool may_lead = !after_name_.empty() || kJsonSpace.contains(byte);
      if (byte != '{' && byte != '[') {
        if (!may_lead || lead_.size() > kLongestLead) return GiveUpCall();
        const size_t length = FirstCharacter(rest).length;
        lead_ += rest.substr(0, length);
        return rest.remove_prefix(length);
      }
    }
    rest.remove_prefix(1);
    json_ += byte;
    if (json_end_.IsAt(byte)) AcceptCalls() ? EndCall() : GiveUpCall();
  }

  bool AcceptCalls() {
    if (!after_name_.empty()) {
      name_ =
          TrimWhitespace(std::string_view(lead_).substr(0, lead_.find(after_name_)), true, true);
    }
    Value parsed = ParseJson(json_);
    if (!name_.empty()) parsed = Dict{{"name", Text(name_)}, {"arguments", parsed}};
    const List calls = parsed.Is(Value::Kind::kList) ? parsed.list() : List(1, parsed);
    std::vector<ReplyDelta::ToolCall> accepted;
    for (const Value& call : calls) {
      const Value name = call["name"];
      Value arguments = call["arguments"];
      if (arguments.Is(Value::Kind::kString)) arguments = ParseJson(arguments.bytes());
      if (!name.Is(Value::Kind::kString) || !IsFunctionName(name.bytes())) return false;
      if (call["arguments"].IsAbsent() && call.dict().size() == 1) arguments = Dict();
      if (!arguments.Is(Value::Kind::kDict)) return false;
      accepted.push_back({0, ChooseId(call), name.bytes(), WriteJson(arguments).bytes()});
    }
    for (ReplyDelta::ToolCall& call : accepted) {
      call.index = std::ssize(whole_.tool_calls) + std::ssize(delta_.tool_calls);
      delta_.tool_calls.push_back(std::move(call));
    }
    return !accepted.empty();
  }

  // The model's own id keeps the next prompt a continuation of this one.
  std::string ChooseId(const Value& call) {
    digest_.Add(WriteJson(call).bytes());
    const Value own = call["id"];
    const bool usable =
        own.Is(Value::Kind::kString) && IsCallId(own.bytes()) && ids_.insert(own.bytes()).second;
    return usable ? own.bytes() : MakeCallId(digest_.value());
  }

  void GiveUpCall() {
    Write(delta_.content, opener_ + lead_ + json_);
    EndCall();
    part_ = Part::kContent;
    skips_space_ = false;
  }

  void EndCall() {
    for (std::string* text : {&name_, &lead_, &json_}) text->clear();
    part_ = Part::kAfterCall;
    skips_space_ = true;
  }

  ReplyDelta TakeDelta() {
    whole_.content += delta_.content;
    whole_.reasoning += delta_.reasoning;
    for (const auto& call : delta_.tool_calls) whole_.tool_calls.push_back(call);
    return std::exchange(delta_, {});
  }

  std::shared_ptr<const PromptEncoder> encoder_;
  TextStream stream_;
  std::vector<int32_t> end_of_turn_;
  std::vector<Marker> markers_;
  std::string after_name_;

  Part part_ = Part::kStart;
  bool ended_ = false;
  std::string pending_;
  std::string space_;
  bool skips_space_ = false;
  std::string header_;

  // The call under way is `opener_`, `lead_` and `json_`.
  std::string opener_;
  std::string lead_;
  std::string json_;
  std::string name_;
  JsonEnd json_end_;
  Digest digest_;
  std::set<std::string> ids_;

  ReplyDelta delta_;
  ReplyDelta whole_;
};

}  // namespace

std::unique_ptr<ReplyParser> MakeReplyParser(std::shared_ptr<const PromptEncoder> encoder,
                                             const ReplyGrammar& grammar,
                                             const ChatPrompt& prompt) {
  return std::make_unique<MarkedReplyParser>(std::move(encoder), grammar, prompt);
}

}  // namespace chat

std::string WithContent(std::string_view message, std::string_view content) {
  chat::Dict changed = chat::ParseJson(message).dict();
  changed.Set("content", chat::Text(content));
  return chat::WriteJson(changed).bytes();
}

std::string ReplyDelta::ToJson() const {
  chat::Dict delta;
  if (!reasoning.empty()) delta.Set("reasoning_content", chat::Text(reasoning));
  if (!content.empty()) delta.Set("content", chat::Text(content));
  chat::List calls;
  for (const ToolCall& call : tool_calls) {
    chat::Dict described = chat::DescribeCall(call);
    described.Set("index", call.index);
    calls.emplace_back(std::move(described));
  }
  if (!calls.empty()) delta.Set("tool_calls", calls);
  return chat::WriteJson(delta).bytes();
}

}  // namespace mx
