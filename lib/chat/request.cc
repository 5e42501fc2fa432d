#include "chat/request.h"

#include <algorithm>
#include <format>
#include <functional>
#include <ranges>
#include <set>

#include "base/error.h"
#include "base/function_ref.h"
#include "chat/chat.h"
#include "chat/json_reader.h"
#include "chat/value_text.h"

namespace mx::chat {
namespace {

using Kind = Value::Kind;

// A value and its place in the request.
struct Field {
  explicit operator bool() const { return !value.IsAbsent(); }

  Field operator[](std::string_view key) const {
    Require(Kind::kDict, "an object");
    return {value[key], place + (place.empty() ? "" : ".") + std::string(key)};
  }
  void ForEachItem(FunctionRef<void(const Field&)> visit) const {
    if (!*this) return;
    const List& items = Require(Kind::kList, "a list").list();
    for (const auto& [i, item] : std::views::enumerate(items)) {
      visit({item, std::format("{}[{}]", place, i)});
    }
  }

  const Value& Require(Kind kind, std::string_view expected) const {
    if (!value.Is(kind)) Reject(expected);
    return value;
  }
  const Value& Optional(Kind kind, std::string_view expected) const {
    return *this ? Require(kind, expected) : value;
  }
  bool BoolOr(bool absent) const {
    return *this ? Require(Kind::kBool, "true or false").IsTrue() : absent;
  }
  [[noreturn]] void Reject(std::string_view expected) const {
    Fail(Code::kInvalidArgument, "{} must be {}, but is {}", place.empty() ? "the request" : place,
         expected,
         value.Is(Kind::kUndefined) ? "missing"
                                    : WriteJson(value, {.ascii = true}).bytes().substr(0, 120));
  }

  Value value;
  std::string place;
};

// The `function` of a tool, a call or a tool_choice.
Field ReadFunction(const Field& owner) {
  if (owner["type"] && !Equal(owner["type"].value, "function"))
    owner["type"].Reject("\"function\"");
  Field function = owner["function"];
  if (!IsFunctionName(function["name"].Require(Kind::kString, "a string").bytes())) {
    function["name"].Reject("1 to 128 letters, digits, and marks out of _-.:/");
  }
  return function;
}

Call ReadCall(const Field& call) {
  const Field function = ReadFunction(call);
  const Field given = function["arguments"];
  const Value arguments = !given || Equal(given.value, "") ? Dict()
                          : given.value.Is(Kind::kString)  ? ParseJson(given.value.bytes())
                                                           : given.value;
  if (!arguments.Is(Kind::kDict)) given.Reject("an object, or a string with one in JSON");
  return {call["id"].Optional(Kind::kString, "a string"), function["name"].value, arguments};
}

List ReadContent(const Field& content) {
  List parts;
  if (content.value.Is(Kind::kList)) {
    content.ForEachItem([&](const Field& part) {
      if (!Equal(part["type"].value, "text")) part["type"].Reject("\"text\"");
      parts.push_back(part["text"].Require(Kind::kString, "a string"));
    });
  } else {
    parts.push_back(content.Require(Kind::kString, "a string or a list of text parts"));
  }
  std::erase_if(parts, std::not_fn(&Value::IsTrue));
  return parts;
}

Message ReadMessage(const Field& given) {
  const Field role = given["role"];
  const auto* name =
      std::ranges::find(kRoleNames, role.value.Is(Kind::kString) ? role.value.bytes() : "");
  if (name == std::end(kRoleNames)) role.Reject("one of " + JoinNames(kRoleNames));
  Message message{static_cast<Role>(name - kRoleNames), {}, {}, given.value, given.place};

  const Field calls = given["tool_calls"];
  calls.ForEachItem([&](const Field& call) {
    if (message.role != Role::kAssistant) calls.Reject("left to the assistant's messages");
    message.calls.push_back(ReadCall(call));
  });
  if (given["content"] || message.calls.empty()) message.parts = ReadContent(given["content"]);
  for (const char* key : {"name", "tool_call_id", "reasoning_content"}) {
    given[key].Optional(Kind::kString, "a string");
  }
  return message;
}

void ReadTools(const Field& root, Request& request) {
  std::set<std::string> names;
  root["tools"].ForEachItem([&](const Field& tool) {
    const Field function = ReadFunction(tool);
    if (!names.insert(function["name"].value.bytes()).second) function["name"].Reject("unique");
    function["description"].Optional(Kind::kString, "a string");
    function["parameters"].Optional(Kind::kDict, "a JSON Schema object");
    request.tools.push_back(tool.value);
  });

  const Field choice = root["tool_choice"];
  if (!choice || Equal(choice.value, "auto")) return;
  if (Equal(choice.value, "none")) return request.tools.clear();
  const bool any = Equal(choice.value, "required");
  if (!any) choice.Require(Kind::kDict, R"("auto", "none", "required" or an object)");
  const Field wanted = any ? choice : ReadFunction(choice)["name"];
  for (const Value& tool : request.tools) {
    const Value function = tool["function"];
    if (any || Equal(function["name"], wanted.value)) request.demanded.push_back(function);
  }
  if (request.demanded.empty()) wanted.Reject("met by one of the tools");
  if (!request.add_generation_prompt) root["add_generation_prompt"].Reject("true to demand a call");
  request.parallel_calls &= any;
}

std::string ReadResponseSchema(const Value& format) {
  if (format.IsAbsent() || Equal(format["type"], "text")) return "";
  if (Equal(format["type"], "json_object")) return R"({"type": "object"})";
  if (!Equal(format["type"], "json_schema")) {
    Field{format["type"], "response_format.type"}.Reject(
        R"("text", "json_object" or "json_schema")");
  }
  const Field schema{format["json_schema"]["schema"], kResponseSchemaPlace};
  if (!schema) schema.Reject("a JSON Schema");
  return WriteJson(schema.value, {.comma = ",", .colon = ":"}).bytes();
}

}  // namespace

Request Request::Parse(std::string_view json) {
  if (std::ssize(json) > kMaxRequestBytes) {
    Fail(Code::kInvalidArgument, "the request has {} bytes; the limit is {}", json.size(),
         kMaxRequestBytes);
  }
  std::string fault;
  const Value parsed = ParseJson(json, &fault);
  if (!fault.empty()) Fail(Code::kInvalidArgument, "the request is not valid JSON: {}", fault);
  Value whole = parsed;
  if (parsed.Is(Kind::kList)) whole = Dict{{"messages", parsed}};
  const Field root{whole, ""};

  Request request;
  root["messages"].ForEachItem(
      [&](const Field& each) { request.messages.push_back(ReadMessage(each)); });
  if (request.messages.empty()) root["messages"].Reject("a list of at least one message");
  request.add_generation_prompt = root["add_generation_prompt"].BoolOr(true);
  request.parallel_calls = root["parallel_tool_calls"].BoolOr(true);
  ReadTools(root, request);
  request.response_schema = ReadResponseSchema(root["response_format"].value);
  for (const char* key : {"functions", "function_call", "continue_final_message"}) {
    if (root[key].value.IsTrue()) Fail(Code::kUnsupported, "mx does not support {}", key);
  }
  if (const Field variables = root["chat_template_kwargs"]) {
    for (const char* key : {"messages", "tools", "add_generation_prompt"}) {
      if (variables[key]) variables[key].Reject("a member of the request itself");
    }
    request.variables = variables.value.dict();
  }
  return request;
}

bool Request::UsesTools() const {
  return !tools.empty() || std::ranges::any_of(messages, [](const Message& message) {
    return message.role == Role::kTool || !message.calls.empty();
  });
}

bool IsFunctionName(std::string_view name) {
  constexpr std::string_view kAllowed =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.:/";
  return !name.empty() && name.size() <= 128 && name.find_first_not_of(kAllowed) == name.npos;
}

}  // namespace mx::chat
