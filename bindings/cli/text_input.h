// Text from files and standard input, as people save it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <fstream>
#include <optional>
#include <string>

namespace mx::cli {

// Of a text that is read whole, and of one line of any other.
constexpr size_t kMaxTextBytes = 64 << 20;

// Drops a byte-order mark, and refuses UTF-16.
class TextInput {
 public:
  // "-" is standard input.
  explicit TextInput(std::string path);

  // Without its LF or CRLF. Unset at the end.
  std::optional<std::string> ReadLine();
  std::string ReadAll();
  // "in.jsonl, line 3", for the line last read.
  std::string place() const;

 private:
  // Up to and with the byte `end`, or to the end of the input.
  std::string ReadThrough(int end);

  std::string path_;
  std::ifstream file_;
  int64_t line_ = 0;
};

}  // namespace mx::cli
