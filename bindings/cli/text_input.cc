#include "text_input.h"

#include <cerrno>
#include <filesystem>
#include <format>
#include <iostream>
#include <stdexcept>
#include <system_error>
#include <utility>

namespace mx::cli {

TextInput::TextInput(std::string path) : path_(std::move(path)) {
  if (path_ == "-") return;
  file_.open(path_, std::ios::binary);
  if (file_ && !std::filesystem::is_directory(path_)) return;
  throw std::system_error(file_ ? EISDIR : errno, std::generic_category(), "cannot read " + path_);
}

std::string TextInput::ReadThrough(int end) {
  std::streambuf& bytes = *(path_ == "-" ? std::cin : file_).rdbuf();
  const std::string name = path_ == "-" ? "standard input" : path_;
  std::string text;
  for (int byte = 0; (byte = bytes.sbumpc()) != EOF;) {
    if (text.size() == kMaxTextBytes) {
      throw std::runtime_error(std::format("{} is longer than the limit of {} bytes",
                                           end == EOF ? name : place(), kMaxTextBytes));
    }
    text += static_cast<char>(byte);
    if (byte == end) break;
  }
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    throw std::runtime_error(name + " is in UTF-16; save it as UTF-8");
  }
  // Files that were joined have one on later lines too.
  if (text.starts_with("\uFEFF")) text.erase(0, 3);
  return text;
}

std::optional<std::string> TextInput::ReadLine() {
  ++line_;
  std::string line = ReadThrough('\n');
  if (line.empty()) return std::nullopt;
  if (line.ends_with('\n')) line.pop_back();
  if (line.ends_with('\r')) line.pop_back();
  return line;
}

std::string TextInput::ReadAll() { return ReadThrough(EOF); }

std::string TextInput::place() const { return std::format("{}, line {}", path_, line_); }

}  // namespace mx::cli
