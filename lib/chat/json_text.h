// Values from JSON, and as the text that Python would write for them.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "chat/value.h"

namespace mx::chat {

// Undefined if `json` is not valid, with the reason in `fault`. Its strings count as a user's.
Value ParseJson(std::string_view json, std::string* fault = nullptr);

// The arguments of Python's json.dumps.
struct JsonStyle {
  std::optional<std::string> indent = {};
  std::string comma = ", ";
  std::string colon = ": ";
  bool sort_keys = false;
  bool ascii = false;
};
Text WriteJson(const Value& value, const JsonStyle& style = {});

// Python's str().
Text ToText(const Value& value);

}  // namespace mx::chat
