#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "schema/shapes.h"

namespace mx::schema {

// A stretch of a table.
struct Stretch {
  int32_t begin = 0;
  int32_t end = 0;

  bool empty() const { return begin == end; }
  int32_t size() const { return end - begin; }
};

// A place inside a JSON string, and what the string can still become.
struct StringCursor {
  enum class Phase : uint8_t {
    kBetweenCharacters,
    kUtf8,
    kEscape,
    kHex,
    kAfterHighSurrogate,
    kSecondEscape,
    kSecondHex
  };

  // Any text is allowed up to this many characters; negative if none is.
  int64_t free_length = -1;
  Stretch text;         // the characters so far
  Stretch literals;     // sorted: those that start with the text
  uint8_t formats = 0;  // a bit for each of StringFormats() that the text starts
  Phase phase = Phase::kBetweenCharacters;
  // Of an unfinished character: the bytes or digits to come, and what is known of its value.
  uint8_t pending = 0;
  char32_t known = 0;
  char32_t least = 0;
};

// Decodes the bytes between a string's quotes, and refuses any that no allowed string can follow.
// The cursor's stretches lie in `text`, which ends with them, and in `ids`.
class StringMatcher {
 public:
  StringMatcher(const Schema& schema, std::span<const LiteralId> ids, std::u32string& text,
                StringCursor& cursor)
      : schema_(schema), ids_(ids), text_(text), at_(cursor) {}

  bool Step(uint8_t byte);

 private:
  bool StartCharacter(uint8_t byte);
  bool ContinueUtf8(uint8_t byte);
  bool CheckUtf8Start();
  bool Unescape(uint8_t byte);
  bool StartHex(StringCursor::Phase phase);
  bool ContinueHex(uint8_t byte);

  // Whether some character from `first` to `last` can come next.
  bool Admits(char32_t first, char32_t last) const;
  bool AdmitsEscaped(char32_t first, char32_t last) const;
  Stretch LiteralsGoingOn(char32_t first, char32_t last) const;
  bool Append(char32_t character);

  const Schema& schema_;
  std::span<const LiteralId> ids_;
  std::u32string& text_;
  StringCursor& at_;
};

}  // namespace mx::schema
