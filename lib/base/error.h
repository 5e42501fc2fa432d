#pragma once

#include <cstdint>
#include <format>
#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace mx {

// The values are those of mx_code.
enum class Code : int32_t {
  kInvalidArgument = 1,
  kNotFound = 2,
  kIo = 3,
  kBadFile = 4,
  kUnsupported = 5,
  kOutOfMemory = 6,
  kContextFull = 7,
  kCancelled = 8,
  kTimedOut = 9,
  kBusy = 10,
  kNumeric = 11,
  kDevice = 12,
  kInternal = 13,
};

class Error : public std::runtime_error {
 public:
  Error(Code code, const std::string& message);
  Code code() const { return code_; }

 private:
  Code code_;
};

[[noreturn]] void FailFormatted(Code code, std::string_view format, std::format_args arguments);

// Throws an Error whose message is made as by std::format. It stays out of line, so that callers'
// stack frames stay small.
template <class... Arguments>
[[noreturn, gnu::noinline]] void Fail(Code code, std::format_string<const Arguments&...> format,
                                      const Arguments&... arguments) {
  FailFormatted(code, format.get(), std::make_format_args(arguments...));
}

inline void CheckIndex(int64_t index, int64_t count, const char* noun) {
  if (index >= 0 && index < count) return;
  Fail(Code::kInvalidArgument, "there is no {} {}: the count is {}", noun, index, count);
}

// "a, b, c", for messages that list what is allowed.
template <class Range, class Name = std::identity>
std::string JoinNames(const Range& items, Name name = {}, std::string_view separator = ", ") {
  std::string text;
  for (const auto& item : items)
    text += std::format("{}{}", text.empty() ? "" : separator, std::invoke(name, item));
  return text;
}

}  // namespace mx
