#include "chat/call_format.h"

#include <algorithm>
#include <format>

#include "base/error.h"
#include "chat/strings.h"
#include "chat/value_text.h"

namespace mx::chat {
namespace {

using Shape = CallFormat::Shape;

constexpr std::string_view kIdCharacters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
constexpr size_t kIdLength = 9;

const std::vector<CallFormat>& KnownFormats() {
  static const auto& formats = *new std::vector<CallFormat>{
      {"Mistral", Shape::kList, {"[TOOL_CALLS]"}, {"[TOOL_CALLS]"}, {}, "[TOOL_CALLS]"},
      // This one spells the opener out without its bars, whatever its template asks for.
      {"Granite 3.1",
       Shape::kList,
       {"<|tool_call|>", "<|start_of_role|>tools<"},
       {"<|tool_call|>", "<tool_call>"},
       {"</tool_call>"},
       "<tool_call>"},
      {"Granite",
       Shape::kList,
       {"<|tool_call|>", "<|start_of_role|>"},
       {"<|tool_call|>", "<tool_call>"},
       {"</tool_call>"},
       "<|tool_call|>"},
      {"Hermes",
       Shape::kObject,
       {"<tool_call>", "arguments"},
       {"<tool_call>"},
       {"</tool_call>"},
       "<tool_call>\n"},
      {"DeepSeek V3.1",
       Shape::kNamed,
       {"<｜tool▁call▁begin｜>", "<｜tool▁sep｜>"},
       {"<｜tool▁call▁begin｜>"},
       {"<｜tool▁calls▁begin｜>", "<｜tool▁call▁end｜>", "<｜tool▁calls▁end｜>"},
       "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>",
       "<｜tool▁sep｜>"},
      {"Harmony",
       Shape::kChannels,
       {"<|channel|>", "<|message|>"},
       {},
       {},
       "<|channel|>commentary to=functions.",
       " <|constrain|>json<|message|>"},
  };
  return formats;
}

// Formats that are not read, most of which share a sign with one that is.
std::string_view NameOtherFormat(std::string_view source) {
  constexpr std::pair<std::string_view, std::string_view> kOthers[] = {
      {"<function=", "Qwen3-Coder"},
      {"<arg_key>", "GLM"},
      {"[ARGS]", "Mistral v11"},
      {"```json' + '\\n' + tool", "DeepSeek R1"},
      {"```json' + '\n' + tool", "DeepSeek R1"},
      {"<|tool_call_argument_begin|>", "Kimi"},
      {"ipython", "Llama 3"}};
  for (const auto& [sign, name] : kOthers) {
    if (Has(source, sign)) return name;
  }
  return "";
}

// For a schema that moves from the root of its document to `place`.
Value Relocate(const Value& schema, const std::string& place) {
  if (schema.Is(Value::Kind::kList)) {
    List items;
    for (const Value& item : schema.list()) items.push_back(Relocate(item, place));
    return items;
  }
  if (!schema.Is(Value::Kind::kDict)) return schema;
  Dict members;
  for (const auto& [key, value] : schema.dict()) {
    const bool is_string = value.Is(Value::Kind::kString);
    if (is_string && (key.bytes() == "$id" || key.bytes() == "$schema")) continue;
    const bool refers = is_string && key.bytes() == "$ref" && value.bytes().starts_with('#');
    members.Set(key, refers ? Text(place).Append(value.text(), 1) : Relocate(value, place));
  }
  return members;
}

Dict ClosedObject(const Dict& properties) {
  List names;
  for (const Dict::Member& property : properties) names.push_back(property.first);
  return {{"type", "object"},
          {"properties", properties},
          {"required", names},
          {"additionalProperties", false}};
}

Value ArgumentSchema(const Value& function) {
  const Value given = function["parameters"];
  if (!given.IsTrue()) return ClosedObject({});
  Dict schema = given.dict();
  if (given["type"].IsAbsent() && given["$ref"].IsAbsent()) schema.Set("type", "object");
  return schema;
}

Value CallSchema(const Request& request, bool as_list) {
  Dict definitions;
  List choices;
  for (const Value& function : request.demanded) {
    const std::string key = std::format("arguments{}", choices.size());
    const std::string place = "#/$defs/" + key;
    definitions.Set(Text(key), Relocate(ArgumentSchema(function), place));
    choices.emplace_back(ClosedObject(
        {{"name", Dict{{"const", function["name"]}}}, {"arguments", Dict{{"$ref", Text(place)}}}}));
  }
  Dict schema = {{"anyOf", choices}};
  if (as_list) schema = {{"type", "array"}, {"items", schema}, {"minItems", int64_t{1}}};
  if (as_list && !request.parallel_calls) schema.Set("maxItems", int64_t{1});
  schema.Set("$defs", definitions);
  return schema;
}

}  // namespace

const CallFormat& MistralCalls() { return KnownFormats().front(); }

const CallFormat* RecognizeCalls(std::string_view template_source) {
  if (!NameOtherFormat(template_source).empty()) return nullptr;
  const auto is_there = [&](std::string_view sign) { return Has(template_source, sign); };
  for (const CallFormat& format : KnownFormats()) {
    if (std::ranges::all_of(format.signs, is_there)) return &format;
  }
  return nullptr;
}

void RejectCalls(std::string_view template_source) {
  const std::string_view name = NameOtherFormat(template_source);
  Fail(Code::kUnsupported,
       "the request uses tools, but the chat template {}; mx reads these formats: {}",
       !name.empty()                  ? std::format("writes calls in the {} format", name)
       : Has(template_source, "tool") ? "writes calls in an unknown format"
                                      : "has no place for them",
       JoinNames(KnownFormats(), [](const CallFormat& format) { return format.name; }));
}

DemandedCall DemandCall(const CallFormat& format, const Request& request) {
  if (request.demanded.empty()) return {};
  // A schema cannot choose a name that stands outside the JSON, so a choice is made within it.
  const bool named = !format.after_name.empty() && request.demanded.size() == 1;
  const Value& first = request.demanded[0];
  const Value schema =
      named ? ArgumentSchema(first) : CallSchema(request, format.shape == Shape::kList);
  return {
      std::format("{}{}{}", format.opening, named ? first["name"].bytes() : "", format.after_name),
      WriteJson(schema).bytes()};
}

bool IsCallId(std::string_view id) {
  return id.size() == kIdLength && id.find_first_not_of(kIdCharacters) == id.npos;
}

std::string MakeCallId(uint64_t seed) {
  std::string id;
  for (; id.size() < kIdLength; seed /= kIdCharacters.size()) {
    id += kIdCharacters[seed % kIdCharacters.size()];
  }
  return id;
}

}  // namespace mx::chat
