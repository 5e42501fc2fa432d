#include "text/utf8.h"

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <new>

#include <utf8proc.h>

#include "base/error.h"

namespace mx {
namespace {

const utf8proc_uint8_t* Bytes(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

// Zero if the text does not start with a whole character.
size_t ValidLength(std::string_view text) {
  int32_t code_point = 0;
  return std::max<utf8proc_ssize_t>(0,
                                    utf8proc_iterate(Bytes(text), std::ssize(text), &code_point));
}

// Whether some continuation would make a character of these few bytes. Where a lead byte narrows
// the range of the next, one end of the range is always left.
bool CanStartCharacter(std::string_view bytes) {
  return std::ranges::any_of(std::string_view("\x80\xBF"), [&](char filler) {
    return ValidLength(std::string(bytes).append(3, filler)) > bytes.size();
  });
}

}  // namespace

void CheckUtf8(std::string_view text, std::string_view what) {
  for (size_t at = 0, length = 0; at < text.size(); at += length) {
    length = ValidLength(text.substr(at));
    if (length == 0) Fail(Code::kInvalidArgument, what, " is not valid UTF-8 at byte ", at);
  }
}

void DrainUtf8(std::string& bytes, std::string& text, bool flush) {
  std::string_view rest = bytes;
  while (!rest.empty()) {
    size_t length = ValidLength(rest);
    if (length > 0) {
      text += rest.substr(0, length);
    } else {
      while (length < rest.size() && CanStartCharacter(rest.substr(0, length + 1))) ++length;
      if (length == rest.size() && !flush) break;
      length = std::max<size_t>(length, 1);
      text += "\uFFFD";
    }
    rest.remove_prefix(length);
  }
  bytes.erase(0, bytes.size() - rest.size());
}

std::string Printable(std::string bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  DrainUtf8(bytes, text, /*flush=*/true);
  std::string result;
  for (std::string_view rest = text; !rest.empty();) {
    const auto [code_point, length] = FirstCharacter(rest);
    if (utf8proc_category(code_point) == UTF8PROC_CATEGORY_CC) {
      result += {'\\', 'x', kDigits[code_point / 16], kDigits[code_point % 16]};
    } else {
      result += rest.substr(0, length);
    }
    rest.remove_prefix(length);
  }
  return result;
}

Character FirstCharacter(std::string_view text) {
  int32_t code_point = 0;
  const utf8proc_ssize_t length = utf8proc_iterate(Bytes(text), std::ssize(text), &code_point);
  return {code_point, static_cast<size_t>(std::max<utf8proc_ssize_t>(length, 1))};
}

Character LastCharacter(std::string_view text) {
  size_t start = text.size() - 1;
  while (start > 0 && (text[start] & 0xC0) == 0x80) --start;
  return FirstCharacter(text.substr(start));
}

void ForEachGrapheme(std::string_view text, FunctionRef<void(std::string_view)> visit) {
  int32_t state = 0;
  int32_t previous = 0;
  size_t begin = 0;
  for (size_t at = 0; at < text.size();) {
    const Character next = FirstCharacter(text.substr(at));
    if (at > 0 && utf8proc_grapheme_break_stateful(previous, next.code_point, &state)) {
      visit(text.substr(begin, at - begin));
      begin = at;
    }
    previous = next.code_point;
    at += next.length;
  }
  if (!text.empty()) visit(text.substr(begin));
}

bool IsWhitespace(int32_t code_point) {
  const utf8proc_category_t category = utf8proc_category(code_point);
  return (code_point >= '\t' && code_point <= '\r') || code_point == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

bool IsWordCharacter(int32_t code_point) {
  const utf8proc_category_t category = utf8proc_category(code_point);
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC;
}

std::string Normalize(std::string_view text, NormalForm form) {
  const bool compose = form == NormalForm::kNfc || form == NormalForm::kNfkc;
  const bool compatible = form == NormalForm::kNfkc || form == NormalForm::kNfkd;
  const int options = UTF8PROC_STABLE | (compose ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
                      (compatible ? UTF8PROC_COMPAT : 0);
  utf8proc_uint8_t* result = nullptr;
  const utf8proc_ssize_t length =
      utf8proc_map(Bytes(text), std::ssize(text), &result, static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(result, std::free);
  if (length < 0) throw std::bad_alloc();
  return {result, result + length};
}

std::string_view TrimWhitespace(std::string_view text, bool left, bool right) {
  while (left && !text.empty() && IsWhitespace(FirstCharacter(text).code_point)) {
    text.remove_prefix(FirstCharacter(text).length);
  }
  while (right && !text.empty() && IsWhitespace(LastCharacter(text).code_point)) {
    text.remove_suffix(LastCharacter(text).length);
  }
  return text;
}

std::string ReplaceAll(std::string_view text, std::string_view old, std::string_view replacement) {
  std::string result;
  for (size_t at = text.find(old); !old.empty() && at != std::string_view::npos;
       at = text.find(old)) {
    result.append(text.substr(0, at)).append(replacement);
    text.remove_prefix(at + old.size());
  }
  return result.append(text);
}

}  // namespace mx
