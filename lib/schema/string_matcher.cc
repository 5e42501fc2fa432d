#include "schema/string_matcher.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <string_view>
#include <utility>

namespace mx::schema {
namespace {

using StringPhase = StringCursor::Phase;

constexpr char32_t kFirstHigh = 0xD800;
constexpr char32_t kFirstLow = 0xDC00;
constexpr char32_t kLastLow = 0xDFFF;
constexpr char32_t kLastCodePoint = 0x10FFFF;

// Names and constants are escaped only where encoders commonly do it, so they stay readable.
constexpr std::pair<char32_t, char32_t> kEscapable[] = {
    {0, 0x1F}, {'"', '"'}, {'/', '/'}, {'\\', '\\'}, {0x7F, kLastCodePoint}};

char32_t JoinSurrogates(char32_t high, char32_t low) {
  return 0x10000 + ((high - kFirstHigh) << 10) + (low - kFirstLow);
}

// The values that `known` can have once `bits` more are appended.
std::pair<char32_t, char32_t> Completions(char32_t known, int bits) {
  return {known << bits, ((known + 1) << bits) - 1};
}

}  // namespace

bool StringMatcher::Step(uint8_t byte) {
  switch (at_.phase) {
    case StringPhase::kBetweenCharacters:
      return StartCharacter(byte);
    case StringPhase::kUtf8:
      return ContinueUtf8(byte);
    case StringPhase::kEscape:
      return Unescape(byte);
    case StringPhase::kAfterHighSurrogate:
      at_.phase = StringPhase::kSecondEscape;
      return byte == '\\';
    case StringPhase::kSecondEscape:
      return byte == 'u' && StartHex(StringPhase::kSecondHex);
    case StringPhase::kHex:
    case StringPhase::kSecondHex:
      return ContinueHex(byte);
  }
  return false;
}

bool StringMatcher::StartCharacter(uint8_t byte) {
  if (byte == '\\') {
    at_.phase = StringPhase::kEscape;
    return AdmitsEscaped(0, kLastCodePoint);
  }
  if (byte < 0x80) return byte >= ' ' && Append(byte);
  constexpr char32_t kLeastOfLength[] = {0x80, 0x800, 0x10000};
  const int length = std::countl_one(byte);
  if (length < 2 || length > 4) return false;
  at_.phase = StringPhase::kUtf8;
  at_.pending = length - 1;
  at_.known = byte & (0x7F >> length);
  at_.least = kLeastOfLength[length - 2];
  return CheckUtf8Start();
}

bool StringMatcher::ContinueUtf8(uint8_t byte) {
  if (std::countl_one(byte) != 1) return false;
  at_.known = at_.known << 6 | (byte & 0x3F);
  // Two bytes settle whether a character is well formed.
  return --at_.pending == 0 ? Append(at_.known) : CheckUtf8Start();
}

bool StringMatcher::CheckUtf8Start() {
  const auto [first, last] = Completions(at_.known, 6 * at_.pending);
  return Admits(std::max(first, at_.least), std::min(last, kLastCodePoint));
}

bool StringMatcher::Unescape(uint8_t byte) {
  if (byte == 'u') return StartHex(StringPhase::kHex);
  constexpr std::string_view kLetters = "\"\\/bfnrt";
  constexpr std::u32string_view kMeanings = U"\"\\/\b\f\n\r\t";
  const size_t index = kLetters.find(static_cast<char>(byte));
  return index != kLetters.npos && Append(kMeanings[index]);
}

bool StringMatcher::StartHex(StringPhase phase) {
  at_.phase = phase;
  at_.pending = 4;
  at_.known = 0;
  return true;
}

bool StringMatcher::ContinueHex(uint8_t byte) {
  const auto character = static_cast<char>(byte);
  uint8_t digit = 0;
  if (std::from_chars(&character, &character + 1, digit, 16).ec != std::errc()) return false;
  at_.known = at_.known << 4 | digit;
  const auto [first, last] = Completions(at_.known, 4 * --at_.pending);

  if (at_.phase == StringPhase::kSecondHex) {
    if (last < kFirstLow || first > kLastLow) return false;
    const char32_t start = at_.least + std::max(first, kFirstLow) - kFirstLow;
    const char32_t end = at_.least + std::min(last, kLastLow) - kFirstLow;
    return at_.pending == 0 ? Append(start) : AdmitsEscaped(start, end);
  }
  if (AdmitsEscaped(first, last)) return at_.pending > 0 || Append(first);
  if (last < kFirstHigh || first >= kFirstLow) return false;
  at_.least = JoinSurrogates(std::max(first, kFirstHigh), kFirstLow);
  if (at_.pending == 0) at_.phase = StringPhase::kAfterHighSurrogate;
  return AdmitsEscaped(at_.least,
                       JoinSurrogates(std::min<char32_t>(last, kFirstLow - 1), kLastLow));
}

bool StringMatcher::Admits(char32_t first, char32_t last) const {
  if (first > last || (first >= kFirstHigh && last <= kLastLow)) return false;
  return at_.text.size() < at_.free_length || !LiteralsGoingOn(first, last).empty();
}

bool StringMatcher::AdmitsEscaped(char32_t first, char32_t last) const {
  if (at_.text.size() < at_.free_length) return Admits(first, last);
  return std::ranges::any_of(kEscapable, [&](const auto& range) {
    return Admits(std::max(first, range.first), std::min(last, range.second));
  });
}

Stretch StringMatcher::LiteralsGoingOn(char32_t first, char32_t last) const {
  if (at_.literals.empty()) return at_.literals;
  const auto next = [&](LiteralId id) -> int64_t {
    const std::u32string& literal = schema_.literals[id];
    return at_.text.size() < std::ssize(literal) ? int64_t{literal[at_.text.size()]} : -1;
  };
  const auto limit = ids_.begin() + at_.literals.end;
  const auto begin =
      std::ranges::lower_bound(ids_.begin() + at_.literals.begin, limit, int64_t{first}, {}, next);
  const auto end = std::ranges::upper_bound(begin, limit, int64_t{last}, {}, next);
  return {static_cast<int32_t>(begin - ids_.begin()), static_cast<int32_t>(end - ids_.begin())};
}

bool StringMatcher::Append(char32_t character) {
  at_.phase = StringPhase::kBetweenCharacters;
  at_.literals = LiteralsGoingOn(character, character);
  text_ += character;
  ++at_.text.end;
  for (uint8_t rest = at_.formats; rest != 0; rest &= rest - 1) {
    const int index = std::countr_zero(rest);
    const std::u32string_view text = std::u32string_view(text_).substr(at_.text.begin);
    if (StringFormats()[index].match(text) == Progress::kDead) at_.formats ^= 1 << index;
  }
  return at_.text.size() <= at_.free_length || !at_.literals.empty() || at_.formats != 0;
}

}  // namespace mx::schema
