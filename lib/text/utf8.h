#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/function_ref.h"

namespace mx {

// Fails at the first byte that is not UTF-8. `what` names the text.
void CheckUtf8(std::string_view text, std::string_view what);

// Moves the whole characters of `bytes` to `text`, with U+FFFD for each ill-formed run. A last
// character that more bytes could complete stays behind unless `flush` is set.
void DrainUtf8(std::string& bytes, std::string& text, bool flush);

// Valid UTF-8 in which control characters are spelled out, as in "\x1b".
std::string Printable(std::string bytes);

// These take text that is valid and not empty.
struct Character {
  int32_t code_point;
  size_t length;
};
Character FirstCharacter(std::string_view text);
Character LastCharacter(std::string_view text);

void ForEachGrapheme(std::string_view text, FunctionRef<void(std::string_view)> visit);

bool IsWhitespace(int32_t code_point);
std::string_view TrimWhitespace(std::string_view text, bool left, bool right);

enum class NormalForm : uint8_t { kNfc, kNfd, kNfkc, kNfkd };
std::string Normalize(std::string_view text, NormalForm form);

std::string ReplaceAll(std::string_view text, std::string_view old, std::string_view replacement);

}  // namespace mx
