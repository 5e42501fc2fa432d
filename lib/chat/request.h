// A chat request, read and checked.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "chat/value.h"

namespace mx::chat {

constexpr int64_t kMaxRequestBytes = 8 << 20;

enum class Role : uint8_t { kSystem, kDeveloper, kUser, kAssistant, kTool };
constexpr std::string_view kRoleNames[] = {"system", "developer", "user", "assistant", "tool"};

struct Call {
  Value id;  // may be absent
  Value name;
  Value arguments;  // an object
};

struct Message {
  Role role;
  // The strings of its content, without empty ones.
  List parts;
  std::vector<Call> calls;
  // All its members, as given.
  Value given;
  // "messages[2]"
  std::string place;
};

struct Request {
  static Request Parse(std::string_view json);

  // Whether it has tools, calls or results.
  bool UsesTools() const;

  std::vector<Message> messages;
  // As given, and none where tool_choice is "none".
  List tools;
  // The `function` members of the tools of which one must be called, if any must.
  List demanded;
  bool parallel_calls = true;
  bool add_generation_prompt = true;
  Dict variables;
  // Empty where the reply is free text.
  std::string response_schema;
};

// Such a name is safe to put into a prompt as it is.
bool IsFunctionName(std::string_view name);

}  // namespace mx::chat
