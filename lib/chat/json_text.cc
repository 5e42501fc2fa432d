#include "chat/json_text.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdio>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "chat/operators.h"
#include "text/utf8.h"

namespace mx::chat {
namespace {

using Kind = Value::Kind;

// Takes nlohmann's events, which keeps the order of keys and every digit of a long number.
class ValueBuilder final : public nlohmann::json::json_sax_t {
 public:
  Value result() const { return open_.front().front(); }
  const std::string& fault() const { return fault_; }

  bool null() override { return Add(nullptr); }
  bool boolean(bool truth) override { return Add(truth); }
  bool number_integer(int64_t number) override { return Add(number); }
  bool number_unsigned(uint64_t number) override {
    return number <= INT64_MAX ? Add(static_cast<int64_t>(number))
                               : AddLong(std::to_string(number));
  }
  bool number_float(double number, const std::string& spelling) override {
    const bool whole = spelling.find_first_not_of("-0123456789") == std::string::npos;
    return whole ? AddLong(spelling) : Add(number);
  }
  bool string(std::string& text) override { return Add(Text(text, Origin::kUser)); }
  bool key(std::string& text) override { return string(text); }
  bool binary(binary_t&) override { return false; }
  bool start_array(size_t) override {
    open_.emplace_back();
    if (open_.size() <= kMaxDepth + 1) return true;
    fault_ = Concat("it nests deeper than the limit of ", kMaxDepth);
    return false;
  }
  bool start_object(size_t count) override { return start_array(count); }
  bool end_array() override { return Add(Close()); }
  bool end_object() override {
    const List parts = Close();
    Dict members;
    for (size_t i = 0; i < parts.size(); i += 2) members.Set(parts[i], parts[i + 1]);
    return Add(std::move(members));
  }
  bool parse_error(size_t, const std::string&, const nlohmann::json::exception& error) override {
    const std::string_view reason = error.what();
    fault_ = Printable(std::string(reason.substr(reason.find(' ') + 1, 300)));
    return false;
  }

 private:
  // Leaves room for the messages and schemas that are wrapped around a parsed value.
  static constexpr size_t kMaxDepth = kMaxValueDepth - 16;

  bool Add(Value value) {
    open_.back().push_back(std::move(value));
    return true;
  }
  bool AddLong(const std::string& digits) {
    return Add(Value::LongInteger{std::make_shared<const std::string>(digits)});
  }
  List Close() {
    List parts = std::move(open_.back());
    open_.pop_back();
    return parts;
  }

  std::vector<List> open_{1};
  std::string fault_;
};

std::string SpellFloat(double number) {
  const double size = std::abs(number);
  const bool fixed = size == 0 || (size >= 1e-4 && size < 1e16);
  char buffer[32];
  const auto format = fixed ? std::chars_format::fixed : std::chars_format::scientific;
  const std::string text(buffer, std::to_chars(buffer, std::end(buffer), number, format).ptr);
  return fixed && text.find('.') == std::string::npos ? text + ".0" : text;
}

class ValueWriter {
 public:
  // Writes as Python's repr() unless `json` is set.
  ValueWriter(const JsonStyle& style, bool json) : style_(style), json_(json) {}

  Text Run(const Value& value) && {
    Write(value, 0);
    return std::move(out_);
  }

 private:
  void Write(const Value& value, int depth) {
    if (value.Is(Kind::kString)) return WriteString(value.text());
    if (value.Is(Kind::kDict)) return WriteDict(value.dict(), depth);
    if (value.Is(Kind::kList)) {
      return WriteEach("[", value.list(), "]", depth,
                       [&](const Value& item) { Write(item, depth + 1); });
    }
    out_.Append(SpellScalar(value));
  }

  std::string SpellScalar(const Value& value) const {
    if (value.Is(Kind::kNone)) return json_ ? "null" : "None";
    if (value.Is(Kind::kBool) && json_) return value.IsTrue() ? "true" : "false";
    if (value.Is(Kind::kBool)) return value.IsTrue() ? "True" : "False";
    if (value.Is(Kind::kInteger)) return std::to_string(value.integer());
    if (value.Is(Kind::kFloat)) return SpellFloat(value.number());
    if (value.Is(Kind::kLongInteger)) return value.digits();
    Fail(Code::kInvalidArgument, "a value that is ", value.KindName(), " cannot be written out");
  }

  void WriteDict(const Dict& dict, int depth) {
    std::vector<Dict::Member> members(dict.begin(), dict.end());
    if (style_.sort_keys) std::ranges::stable_sort(members, Less, &Dict::Member::first);
    WriteEach("{", members, "}", depth, [&](const Dict::Member& member) {
      Write(json_ && member.first.IsWhole() ? ToText(member.first) : member.first, depth);
      out_.Append(style_.colon);
      Write(member.second, depth + 1);
    });
  }

  void WriteEach(const char* open, const auto& items, const char* close, int depth,
                 const auto& write) {
    out_.Append(open);
    for (size_t i = 0; i < items.size(); ++i) {
      if (i > 0) out_.Append(style_.comma);
      StartLine(depth + 1);
      write(items[i]);
    }
    if (!items.empty()) StartLine(depth);
    out_.Append(close);
  }

  void StartLine(int depth) {
    if (!style_.indent) return;
    out_.Append("\n");
    for (int i = 0; i < depth; ++i) out_.Append(*style_.indent);
  }

  void WriteString(const Text& text) {
    const std::string_view bytes = text.bytes();
    const bool doubled = json_ || (bytes.find('\'') != bytes.npos && bytes.find('"') == bytes.npos);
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
    char buffer[16];
    std::snprintf(buffer, sizeof buffer, json_ ? "\\u%04x" : "\\x%02x", code);
    return buffer;
  }

  const JsonStyle& style_;
  bool json_;
  Text out_;
};

}  // namespace

Value ParseJson(std::string_view json, std::string* fault) {
  ValueBuilder builder;
  // nlohmann would take a NUL for the end of the text.
  const bool has_nul = json.find('\0') != json.npos;
  if (!has_nul && nlohmann::json::sax_parse(json, &builder)) return builder.result();
  if (fault != nullptr) *fault = has_nul ? "it has a NUL byte" : builder.fault();
  return {};
}

Text WriteJson(const Value& value, const JsonStyle& style) {
  return ValueWriter(style, /*json=*/true).Run(value);
}

Text ToText(const Value& value) {
  if (value.Is(Kind::kUndefined)) return {};
  return value.Is(Kind::kString) ? value.text() : ValueWriter({}, /*json=*/false).Run(value);
}

}  // namespace mx::chat
