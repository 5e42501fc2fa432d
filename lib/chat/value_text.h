// Values as the text that Python would write for them.
#pragma once

#include <optional>
#include <string>

#include "chat/value.h"

namespace mx::chat {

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
