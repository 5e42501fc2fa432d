#include "text/regex.h"

#include <algorithm>
#include <array>
#include <new>

#include <pcre2.h>

#include "base/error.h"
#include "base/thread.h"

namespace mx {
namespace {

constexpr size_t kMaxPatternBytes = 16 << 10;
constexpr uint32_t kMaxMatchKibibytes = 64 << 10;
// What one match may take.
constexpr size_t kLeastSteps = 100'000;
constexpr size_t kStepsPerByte = 100;

std::string Reason(int status) {
  if (status == PCRE2_ERROR_HEAP_FAILED || status == PCRE2_ERROR_NOMEMORY) throw std::bad_alloc();
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(status, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

// PCRE2's \s also takes U+180E, which the patterns' authors' engine does not.
std::string WithUnicodeWhitespace(std::string_view pattern) {
  std::string result;
  while (!pattern.empty()) {
    const std::string_view unit = pattern.substr(0, pattern[0] == '\\' ? 2 : 1);
    if (unit == R"(\s)") {
      result += R"(\p{White_Space})";
    } else {
      result += unit == R"(\S)" ? R"(\P{White_Space})" : unit;
    }
    pattern.remove_prefix(unit.size());
  }
  return result;
}

}  // namespace

Regex::Regex(std::string_view pattern, std::string_view where) {
  if (pattern.size() > kMaxPatternBytes)
    Fail(Code::kBadFile, "{} is longer than the limit of {} bytes", where, kMaxPatternBytes);
  const std::string translated = WithUnicodeWhitespace(pattern);
  int status = 0;
  pcre2_code* code = nullptr;
  // The compiler recurses as deeply as a pattern repeats, which a caller's stack may not allow.
  StartThread([&] {
    PCRE2_SIZE offset = 0;
    code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(),
                         PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &status,
                         &offset, nullptr);
    if (code != nullptr)
      pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // where forbidden, PCRE2 interprets
  }).join();
  if (code == nullptr) Fail(Code::kBadFile, "{} is not a valid pattern: {}", where, Reason(status));
  code_.reset(code, pcre2_code_free);
}

Regex Regex::Literal(std::string_view text, std::string_view where) {
  constexpr std::string_view kSpecial = R"(\^$.|?*+()[]{})";
  std::string pattern;
  for (const char c : text) {
    if (kSpecial.contains(c)) pattern += '\\';
    pattern += c;
  }
  return {pattern, where};
}

void Regex::Split(std::string_view text, FunctionRef<void(std::string_view, bool)> visit) const {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const std::unique_ptr<pcre2_match_context, void (*)(pcre2_match_context*)> limits(
      pcre2_match_context_create(nullptr), pcre2_match_context_free);
  if (!match || !limits) throw std::bad_alloc();
  pcre2_set_heap_limit(limits.get(), kMaxMatchKibibytes);
  // Real patterns go over a run of spaces a few times, however long it is.
  pcre2_set_match_limit(limits.get(),
                        std::min<size_t>(kLeastSteps + kStepsPerByte * text.size(), UINT32_MAX));
  size_t done = 0;
  while (done < text.size()) {
    const int status =
        pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), done,
                    PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match.get(), limits.get());
    if (status == PCRE2_ERROR_NOMATCH) return visit(text.substr(done), false);
    if (status < 0) Fail(Code::kInvalidArgument, "cannot split the text: {}", Reason(status));
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match.get());
    if (bounds[0] > done) visit(text.substr(done, bounds[0] - done), false);
    visit(text.substr(bounds[0], bounds[1] - bounds[0]), true);
    done = bounds[1];
  }
}

bool Regex::IsIn(std::string_view text) const {
  bool found = false;
  Split(text, [&](std::string_view, bool matched) { found = found || matched; });
  return found;
}

}  // namespace mx
