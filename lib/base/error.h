#pragma once

#include <cstdint>
#include <locale>
#include <sstream>
#include <stdexcept>
#include <string>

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

// Prints the parts one after another, whatever the host's locale.
template <class... Parts>
std::string Concat(const Parts&... parts) {
  std::ostringstream text;
  text.exceptions(std::ios::badbit);  // or running out of memory would cut the text short
  text.imbue(std::locale::classic());
  (text << ... << parts);
  return text.str();
}

template <class... Parts>
[[noreturn]] void Fail(Code code, const Parts&... parts) {
  throw Error(code, Concat(parts...));
}

inline void CheckIndex(int64_t index, int64_t count, const char* noun) {
  if (index >= 0 && index < count) return;
  Fail(Code::kInvalidArgument, "there is no ", noun, " ", index, ": the count is ", count);
}

// "a, b, c", for messages that list what is allowed.
template <class Range, class Name>
std::string JoinNames(const Range& items, Name name, const char* separator = ", ") {
  std::string text;
  for (const auto& item : items) text += Concat(text.empty() ? "" : separator, name(item));
  return text;
}

}  // namespace mx
