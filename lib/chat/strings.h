// Python's string operations, on text that keeps its origins.
#pragma once

#include <cstdint>
#include <string_view>

#include "chat/value.h"

namespace mx::chat {

// Takes linear time, whatever the two hold.
size_t Find(std::string_view text, std::string_view wanted);
inline bool Has(std::string_view text, std::string_view wanted) {
  return Find(text, wanted) != std::string_view::npos;
}

int64_t CountCharacters(std::string_view text);
std::string_view SkipCharacters(std::string_view text, int64_t count);

// Without `characters` or `separator`, these work on whitespace. A negative limit is none.
Text Strip(const Text& text, const Value& characters, bool left, bool right);
List Split(const Text& text, const Value& separator, int64_t limit);
Text Join(const List& strings, const Text& separator);

enum class Casing : uint8_t { kLower, kUpper, kCapital, kTitle };
Text ChangeCase(const Text& text, Casing casing);

}  // namespace mx::chat
