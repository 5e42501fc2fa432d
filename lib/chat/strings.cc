#include "chat/strings.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <set>

#include <utf8proc.h>

#include "base/error.h"
#include "text/utf8.h"

namespace mx::chat {
namespace {

constexpr size_t kMaxParts = 1 << 20;

bool StartsCharacter(char byte) { return (byte & 0xC0) != 0x80; }
bool IsPythonSpace(int32_t code) { return IsWhitespace(code) || (code >= 0x1C && code <= 0x1F); }

void SkipWhile(std::string_view& text, const auto& wanted) {
  while (!text.empty()) {
    const auto [code, length] = FirstCharacter(text);
    if (!wanted(code)) return;
    text.remove_prefix(length);
  }
}

}  // namespace

size_t Find(std::string_view text, std::string_view wanted) {
  if (wanted.empty() || text.empty()) return text.find(wanted);
  // The standard library's searches are quadratic at worst.
  const void* found = memmem(text.data(), text.size(), wanted.data(), wanted.size());
  return found == nullptr ? text.npos : static_cast<const char*>(found) - text.data();
}

int64_t CountCharacters(std::string_view text) {
  return std::ranges::count_if(text, StartsCharacter);
}

std::string_view SkipCharacters(std::string_view text, int64_t count) {
  size_t at = 0;
  while (at < text.size() && (!StartsCharacter(text[at]) || count-- > 0)) ++at;
  return text.substr(at);
}

Text Strip(const Text& text, const Value& characters, bool left, bool right) {
  std::set<int32_t> listed;
  if (!characters.IsAbsent()) {
    std::string_view each = characters.bytes();
    SkipWhile(each, [&](int32_t code) { return *listed.insert(code).first == code; });
  }
  const auto goes = [&](int32_t code) {
    return characters.IsAbsent() ? IsPythonSpace(code) : listed.contains(code);
  };
  std::string_view rest = text.bytes();
  if (left) SkipWhile(rest, goes);
  while (right && !rest.empty() && goes(LastCharacter(rest).code_point)) {
    rest.remove_suffix(LastCharacter(rest).length);
  }
  return text.Part(rest);
}

List Split(const Text& text, const Value& separator, int64_t limit) {
  const bool on_space = separator.IsAbsent();
  if (!on_space && separator.bytes().empty()) Fail(Code::kInvalidArgument, "a separator is empty");
  List parts;
  for (std::string_view rest = text.bytes(); parts.size() < kMaxParts;) {
    if (on_space) SkipWhile(rest, IsPythonSpace);
    if (on_space && rest.empty()) return parts;
    std::string_view after = rest;
    if (on_space) SkipWhile(after, std::not_fn(IsPythonSpace));
    const size_t end = std::ssize(parts) == limit ? rest.npos
                       : on_space                 ? rest.size() - after.size()
                                                  : Find(rest, separator.bytes());
    parts.emplace_back(text.Part(rest.substr(0, end)));
    if (end == rest.npos) return parts;
    rest.remove_prefix(end + (on_space ? 0 : separator.bytes().size()));
  }
  Fail(Code::kInvalidArgument, "a text splits into more than the limit of {} parts", kMaxParts);
}

Text Join(const List& strings, const Text& separator) {
  Text joined;
  for (const Value& item : strings) {
    if (&item != strings.data()) joined.Append(separator);
    joined.Append(item.text());
  }
  return joined;
}

Text ChangeCase(const Text& text, Casing casing) {
  Text changed;
  bool in_word = false;
  for (size_t at = 0; at < text.size();) {
    const auto [code, length] = FirstCharacter(std::string_view(text.bytes()).substr(at));
    const bool upper = casing == Casing::kUpper || (casing == Casing::kCapital && at == 0) ||
                       (casing == Casing::kTitle && !in_word);
    in_word = utf8proc_toupper(code) != utf8proc_tolower(code);
    char bytes[4];
    const auto size = utf8proc_encode_char(upper ? utf8proc_toupper(code) : utf8proc_tolower(code),
                                           reinterpret_cast<uint8_t*>(bytes));
    changed.Append({bytes, static_cast<size_t>(size)}, text.OriginOf(at));
    at += length;
  }
  return changed;
}

}  // namespace mx::chat
