// The first three versions of Mistral's format, which encode each part of a conversation apart.
#include <algorithm>
#include <format>
#include <ranges>

#include "base/error.h"
#include "chat/call_format.h"
#include "chat/json_reader.h"
#include "chat/prompt_encoder.h"
#include "chat/prompt_writer.h"
#include "chat/reply_parser.h"
#include "chat/strings.h"
#include "chat/value_text.h"

namespace mx::chat {
namespace {

// The same in every vocabulary that has them.
enum MistralToken : int32_t {
  kBos = 1,
  kEos,
  kInstruction,
  kEndInstruction,
  kCalls,
  kTools,
  kEndTools,
  kResults,
  kEndResults
};

// Zero for any other vocabulary.
int FindMistralVersion(const Tokenizer& tokenizer, std::string_view template_source) {
  constexpr int32_t kOrdinaryTokens = 32000;
  constexpr int32_t kSpareTokens = 768;
  constexpr int32_t kInst = 16289;
  const bool has_controls = tokenizer.piece(kInstruction).bytes == "[INST]";
  const int32_t shift = has_controls ? kSpareTokens : 0;
  if (tokenizer.piece(kInst + shift).bytes != "INST") return 0;
  // Tokens that a fine-tune added would belong to a format of its own.
  if (template_source.empty() && tokenizer.size() != kOrdinaryTokens + shift) return 0;
  if (!has_controls) return 1;
  int version = Has(template_source, "call_id") ? 3 : 2;
  for (int32_t id = 0; id < kEos + kSpareTokens; ++id) {
    if (tokenizer.piece(id).bytes == "[SYSTEM_PROMPT]") return 0;
    if (tokenizer.piece(id).bytes == "[REFERENCE_DOC_19]") version = 3;
  }
  return version;
}

// Neighbouring messages of one role.
struct Turn {
  Role role;
  List parts = {};
  std::vector<const Message*> messages = {};
};

Text JoinParagraphs(const List& parts) { return Join(parts, Text("\n\n")); }

Value CheckedCallId(const Value& id, const std::string& place) {
  if (!id.IsAbsent() && IsCallId(id.bytes())) return id;
  Fail(Code::kInvalidArgument, "{} must be 9 letters or digits in Mistral's format", place);
}

class MistralPrompt {
 public:
  MistralPrompt(const PromptEncoder& encoder, int version, const Request& request)
      : encoder_(encoder), version_(version), request_(request) {}

  ChatPrompt Run() && {
    const std::vector<Turn> turns = GatherTurns();
    const Turn* last_user =
        &*std::ranges::find(turns.rbegin(), turns.rend(), Role::kUser, &Turn::role);
    Add(kBos);
    for (const Turn& turn : turns) {
      const bool keeps_tools = version_ > 2 || &turn > last_user;
      if (turn.role == Role::kUser) {
        if (&turn == last_user) AddTools();
        AddUser(turn, &turn == (version_ == 1 ? turns.data() : last_user));
      } else if (turn.role == Role::kAssistant) {
        AddAssistant(turn, keeps_tools);
      } else if (turn.role == Role::kTool && keeps_tools) {
        AddResults(turn);
      }
    }
    if (!request_.demanded.empty()) Add(kCalls);
    return std::move(prompt_);
  }

 private:
  // The first is always the user's.
  std::vector<Turn> GatherTurns() {
    std::vector<Turn> turns = {{Role::kUser}};
    bool interrupted = false;
    for (const Message& message : request_.messages) {
      const bool is_system = message.role == Role::kSystem || message.role == Role::kDeveloper;
      if (!is_system && (interrupted || message.role != turns.back().role)) {
        turns.push_back({message.role});
      }
      List& parts = is_system ? system_ : turns.back().parts;
      parts.insert(parts.end(), message.parts.begin(), message.parts.end());
      if (!is_system) turns.back().messages.push_back(&message);
      interrupted = is_system && !turns.back().messages.empty();
    }
    return turns;
  }

  void Add(MistralToken token) {
    prompt_.ids.push_back(token);
    prompt_.text += encoder_.tokenizer().piece(token).bytes;
  }
  void Add(const Text& text) {
    if (text.size() == 0) return;
    encoder_.EncodePlain(text, /*continues=*/false, prompt_.ids);
    prompt_.text += " " + text.bytes();
  }
  void Add(MistralToken opener, const Text& text, MistralToken closer) {
    Add(opener);
    Add(text);
    Add(closer);
  }

  void AddTools() {
    List tools;
    for (const Value& tool : request_.tools) {
      const auto member = [&](const char* key, const Value& absent) {
        const Value given = tool["function"][key];
        return Dict::Member(key, given.IsAbsent() ? absent : given);
      };
      tools.emplace_back(Dict{{"type", "function"},
                              {"function", Dict{member("name", ""), member("description", ""),
                                                member("parameters", Dict())}}});
    }
    if (!tools.empty()) Add(kTools, WriteJson(tools), kEndTools);
  }

  void AddUser(const Turn& turn, bool with_system) {
    Text text;
    if (with_system && !system_.empty()) text.Append(JoinParagraphs(system_)).Append("\n\n");
    text.Append(JoinParagraphs(turn.parts));
    if (version_ > 1) return Add(kInstruction, text, kEndInstruction);
    Add(Text("[INST] ").Append(text).Append(" [/INST]"));
  }

  void AddAssistant(const Turn& turn, bool keeps_calls) {
    List calls;
    for (const Message* message : turn.messages) {
      for (const auto& [i, call] : std::views::enumerate(message->calls)) {
        Dict described = {{"name", call.name}, {"arguments", call.arguments}};
        if (version_ > 2) {
          described.Set(
              "id", CheckedCallId(call.id, std::format("{}.tool_calls[{}].id", message->place, i)));
        }
        calls.emplace_back(std::move(described));
      }
    }
    if (!calls.empty() && !keeps_calls && turn.parts.empty()) return;
    Add(Strip(JoinParagraphs(turn.parts), " ", /*left=*/false, /*right=*/version_ > 1));
    if (calls.empty() || !keeps_calls) return Add(kEos);
    Add(kCalls, WriteJson(calls), kEos);
  }

  void AddResults(const Turn& turn) {
    List results;
    for (const Message* message : turn.messages) {
      const Text text = JoinParagraphs(message->parts);
      Value content = text.size() == 0 ? Dict() : ParseJson(text.bytes());
      if (content.Is(Value::Kind::kUndefined)) content = text;
      if (version_ > 2) {
        const Value id =
            CheckedCallId(message->given["tool_call_id"], message->place + ".tool_call_id");
        Add(kResults, WriteJson(Dict{{"content", content}, {"call_id", id}}), kEndResults);
      } else {
        const Value name = message->given["name"];
        results.emplace_back(
            Dict{{"name", name.IsAbsent() ? nullptr : name}, {"content", content}});
      }
    }
    if (!results.empty()) Add(kResults, WriteJson(results), kEndResults);
  }

  const PromptEncoder& encoder_;
  int version_;
  const Request& request_;
  List system_;
  ChatPrompt prompt_;
};

class MistralWriter final : public PromptWriter {
 public:
  MistralWriter(const std::shared_ptr<const Tokenizer>& tokenizer, int version)
      : version_(version) {
    // Early conversions made these ordinary tokens.
    std::vector<std::string> markers;
    for (int32_t id = kInstruction; version > 1 && id <= kEndResults; ++id) {
      markers.push_back(tokenizer->piece(id).bytes);
    }
    encoder_ = std::make_shared<PromptEncoder>(tokenizer, markers);
  }

  ChatPrompt Write(const Request& request) const override {
    if (version_ == 1 && request.UsesTools()) {
      Fail(
          Code::kUnsupported,
          "the request uses tools, but the Mistral v1 format, which Mixtral 8x7B speaks, has none");
    }
    ChatPrompt prompt = MistralPrompt(*encoder_, version_, request).Run();
    const DemandedCall demanded = DemandCall(MistralCalls(), request);
    prompt.end_of_turn = {kEos};
    prompt.call_schema = demanded.schema;
    prompt.parser = MakeReplyParser(
        encoder_,
        {.calls = request.tools.empty() ? nullptr : &MistralCalls(), .begun = demanded.opening},
        prompt);
    return prompt;
  }

 private:
  int version_;
  std::shared_ptr<const PromptEncoder> encoder_;
};

}  // namespace

std::shared_ptr<const PromptWriter> MakeMistralWriter(const TokenSettings& settings,
                                                      std::string_view template_source) {
  const bool is_own = Has(template_source, "[INST]") && !Has(template_source, "<<SYS>>");
  if (!is_own && !template_source.empty()) return nullptr;
  const int version = FindMistralVersion(*settings.tokenizer, template_source);
  return version == 0 ? nullptr : std::make_shared<MistralWriter>(settings.tokenizer, version);
}

}  // namespace mx::chat
