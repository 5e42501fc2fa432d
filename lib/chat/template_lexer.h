#pragma once

#include <cstdint>
#include <format>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace mx::chat {

struct Lexeme {
  // Marks are operators, brackets and the four ends of tags: "{{", "}}", "{%" and "%}".
  enum class Type : uint8_t { kText, kMark, kName, kNumber, kString, kEnd };

  Type type;
  std::string text;
  int line;
};

// Drops comments, and the whitespace that Jinja's trim_blocks and lstrip_blocks drop.
std::vector<Lexeme> LexTemplate(std::string_view source);

template <class... Arguments>
[[noreturn, gnu::noinline]] void FailAtLine(Code code, int line,
                                            std::format_string<const Arguments&...> format,
                                            const Arguments&... arguments) {
  Fail(code, "the chat template, line {}: {}", line, std::format(format, arguments...));
}

}  // namespace mx::chat
