#include "chat/value_text.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <ranges>

#include "base/error.h"
#include "chat/operators.h"
#include "text/utf8.h"

namespace mx::chat {
namespace {

using Kind = Value::Kind;

std::string SpellFloat(double number) {
  const double size = std::abs(number);
  const bool fixed = size == 0 || (size >= 1e-4 && size < 1e16);
  char buffer[32];
  const auto format = fixed ? std::chars_format::fixed : std::chars_format::scientific;
  const std::string text(buffer, std::to_chars(buffer, std::end(buffer), number, format).ptr);
  return fixed && !text.contains('.') ? text + ".0" : text;
}

class ValueWriter {
 public:
  // Writes as Python's repr() unless `json` is set.
  ValueWriter(const JsonStyle& style, bool json)
      : style_(style), json_(json), line_start_(style.indent ? "\n" : "") {}

  Text Run(const Value& value) && {
    Write(value);
    return std::move(out_);
  }

 private:
  void Write(const Value& value) {
    if (value.Is(Kind::kString)) return WriteString(value.text());
    if (value.Is(Kind::kDict)) return WriteDict(value.dict());
    if (value.Is(Kind::kList)) {
      return WriteEach("[", value.list(), "]", [&](const Value& item) { Write(item); });
    }
    WriteScalar(value);
  }

  // What does not recurse stays out of line, so that each level takes little stack.
  [[gnu::noinline]] void WriteScalar(const Value& value) { out_.Append(SpellScalar(value)); }

  std::string SpellScalar(const Value& value) const {
    if (value.Is(Kind::kNone)) return json_ ? "null" : "None";
    if (value.Is(Kind::kBool) && json_) return value.IsTrue() ? "true" : "false";
    if (value.Is(Kind::kBool)) return value.IsTrue() ? "True" : "False";
    if (value.Is(Kind::kInteger)) return std::to_string(value.integer());
    if (value.Is(Kind::kFloat)) return SpellFloat(value.number());
    if (value.Is(Kind::kLongInteger)) return value.digits();
    Fail(Code::kInvalidArgument, "a value that is {} cannot be written out", value.KindName());
  }

  [[gnu::noinline]] std::vector<Dict::Member> MembersOf(const Dict& dict) const {
    std::vector<Dict::Member> members(dict.begin(), dict.end());
    if (style_.sort_keys) std::ranges::stable_sort(members, Less, &Dict::Member::first);
    for (auto& [key, value] : members) {
      if (json_ && key.IsWhole()) key = ToText(key);
    }
    return members;
  }

  void WriteDict(const Dict& dict) {
    WriteEach("{", MembersOf(dict), "}", [&](const Dict::Member& member) {
      Write(member.first);
      out_.Append(style_.colon);
      Write(member.second);
    });
  }

  void WriteEach(const char* open, const auto& items, const char* close, const auto& write) {
    out_.Append(open);
    const size_t outer_length = line_start_.size();
    if (style_.indent && !items.empty()) line_start_ += *style_.indent;
    for (const auto& [i, item] : std::views::enumerate(items)) {
      if (i > 0) out_.Append(style_.comma);
      out_.Append(line_start_);
      write(item);
    }
    line_start_.resize(outer_length);
    if (!items.empty()) out_.Append(line_start_);
    out_.Append(close);
  }

  [[gnu::noinline]] void WriteString(const Text& text) {
    const std::string_view bytes = text.bytes();
    const bool doubled = json_ || (bytes.contains('\'') && !bytes.contains('"'));
    const std::string_view quote = doubled ? "\"" : "'";
    out_.Append(quote);
    size_t done = 0;
    for (size_t at = 0; at < bytes.size();) {
      const Character character = FirstCharacter(bytes.substr(at));
      if (const std::string escape = Escape(character.code_point, quote[0]); !escape.empty()) {
        out_.Append(text, done, at - done).Append(escape, text.OriginOf(at));
        done = at + character.length;
      }
      at += character.length;
    }
    out_.Append(text, done).Append(quote);
  }

  // Empty for a character that stands for itself.
  std::string Escape(int32_t code, char quote) const {
    if (code == quote || code == '\\') return {'\\', static_cast<char>(code)};
    if (code >= ' ' && code < 0x7F) return "";
    const std::string_view named = json_ ? "\n\r\t\b\f" : "\n\r\t";
    if (code < ' ' && named.find(static_cast<char>(code)) != named.npos) {
      return {'\\', "nrtbf"[named.find(static_cast<char>(code))]};
    }
    if (json_ ? code >= ' ' && !style_.ascii : code > 0xA0) return "";
    if (code > 0xFFFF) {
      return Escape(0xD7C0 + (code >> 10), quote) + Escape(0xDC00 + (code & 0x3FF), quote);
    }
    std::string escape = json_ ? "\\u" : "\\x";
    for (int shift = json_ ? 12 : 4; shift >= 0; shift -= 4) {
      escape += "0123456789abcdef"[(code >> shift) & 15];
    }
    return escape;
  }

  const JsonStyle& style_;
  bool json_;
  std::string line_start_;
  Text out_;
};

}  // namespace

Text WriteJson(const Value& value, const JsonStyle& style) {
  return ValueWriter(style, /*json=*/true).Run(value);
}

Text ToText(const Value& value) {
  if (value.Is(Kind::kUndefined)) return {};
  return value.Is(Kind::kString) ? value.text() : ValueWriter({}, /*json=*/false).Run(value);
}

}  // namespace mx::chat
