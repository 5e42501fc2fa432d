#include "base/error.h"

namespace mx {
namespace {

// One in a quoted name would cut the message short.
std::string WithNulEscaped(const std::string& message) {
  std::string text;
  for (const char c : message)
    text += c == '\0' ? std::string_view("\\x00") : std::string_view(&c, 1);
  return text;
}

}  // namespace

Error::Error(Code code, const std::string& message)
    : std::runtime_error(WithNulEscaped(message)), code_(code) {}

void FailFormatted(Code code, std::string_view format, std::format_args arguments) {
  throw Error(code, std::vformat(format, arguments));
}

}  // namespace mx
