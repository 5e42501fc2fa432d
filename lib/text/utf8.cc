#include "text/utf8.h"

#include <algorithm>
#include <array>
#include <format>
#include <vector>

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

int CombiningClass(int32_t code_point) {
  return utf8proc_get_property(code_point)->combining_class;
}

// utf8proc's own ordering takes quadratic time over a run of marks.
std::vector<int32_t> Decomposed(std::string_view text, utf8proc_option_t options) {
  std::vector<int32_t> points;
  points.reserve(text.size() + 1);
  std::array<int32_t, 32> parts{};  // Unicode promises at most 18
  while (!text.empty()) {
    const auto [code_point, length] = FirstCharacter(text);
    const auto count =
        utf8proc_decompose_char(code_point, parts.data(), parts.size(), options, nullptr);
    points.insert(points.end(), parts.begin(), parts.begin() + count);
    text.remove_prefix(length);
  }
  for (auto end = points.begin(); end != points.end();) {
    const auto marks = std::find_if(end, points.end(), CombiningClass);
    end = std::find_if_not(marks, points.end(), CombiningClass);
    if (end - marks > 1) std::ranges::stable_sort(marks, end, {}, CombiningClass);
  }
  return points;
}

}  // namespace

void CheckUtf8(std::string_view text, std::string_view what) {
  for (size_t at = 0, length = 0; at < text.size(); at += length) {
    length = ValidLength(text.substr(at));
    if (length == 0) Fail(Code::kInvalidArgument, "{} is not valid UTF-8 at byte {}", what, at);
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
  std::string text;
  DrainUtf8(bytes, text, /*flush=*/true);
  std::string result;
  for (std::string_view rest = text; !rest.empty();) {
    const auto [code_point, length] = FirstCharacter(rest);
    if (utf8proc_category(code_point) == UTF8PROC_CATEGORY_CC) {
      result += std::format(R"(\x{:02x})", code_point);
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

std::string Normalize(std::string_view text, NormalForm form) {
  const bool compose = form == NormalForm::kNfc || form == NormalForm::kNfkc;
  const bool compatible = form == NormalForm::kNfkc || form == NormalForm::kNfkd;
  const auto options = static_cast<utf8proc_option_t>(
      UTF8PROC_STABLE | (compose ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
      (compatible ? UTF8PROC_COMPAT : 0));
  std::vector<int32_t> points = Decomposed(text, options);
  points.push_back(0);  // room for the NUL, as the UTF-8 is written in place
  const size_t length = utf8proc_reencode(points.data(), std::ssize(points) - 1, options);
  return {reinterpret_cast<const char*>(points.data()), length};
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
