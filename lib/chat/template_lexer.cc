#include "chat/template_lexer.h"

#include <algorithm>
#include <charconv>

#include <utf8proc.h>

#include "text/utf8.h"

namespace mx::chat {
namespace {

bool IsDigit(char c) { return c >= '0' && c <= '9'; }
bool IsNamePart(char c) { return IsDigit(c) || c == '_' || ((c | 32) >= 'a' && (c | 32) <= 'z'); }

class Lexer {
 public:
  explicit Lexer(std::string_view source) : rest_(source) {}

  std::vector<Lexeme> Run() && {
    for (ReadText(); !rest_.empty(); ReadText()) ReadTag();
    Add(Type::kEnd, "");
    return std::move(lexemes_);
  }

 private:
  using Type = Lexeme::Type;

  char At(size_t index) const { return index < rest_.size() ? rest_[index] : '\0'; }
  void Add(Type type, std::string_view text) {
    lexemes_.push_back({type, std::string(text), line_});
  }

  std::string_view Take(size_t length) {
    const std::string_view taken = rest_.substr(0, length);
    rest_.remove_prefix(taken.size());
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    if (!taken.empty()) at_line_start_ = taken.back() == '\n';
    return taken;
  }
  void SkipSpace() { Take(rest_.size() - TrimWhitespace(rest_, true, false).size()); }

  void ReadText() {
    size_t end = rest_.find('{');
    while (end != rest_.npos && At(end + 1) != '{' && At(end + 1) != '%' && At(end + 1) != '#') {
      end = rest_.find('{', end + 1);
    }
    const bool starts_line = at_line_start_;
    std::string_view text = Take(end);
    if (At(2) == '-') {
      text = TrimWhitespace(text, false, true);
    } else if (!rest_.empty() && At(1) != '{' && At(2) != '+') {
      const size_t last_line = text.rfind('\n') + 1;
      const bool blank = TrimWhitespace(text.substr(last_line), true, false).empty();
      if (blank && (last_line > 0 || starts_line)) text = text.substr(0, last_line);
    }
    if (!text.empty()) Add(Type::kText, text);
  }

  void ReadTag() {
    const int first_line = line_;
    const std::string_view opener = Take(2);
    const std::string_view closer = opener == "{{" ? "}}" : opener == "{%" ? "%}" : "#}";
    const auto has_sign = [&] { return At(0) == '-' || At(0) == '+'; };
    const auto at_closer = [&] { return rest_.substr(has_sign() ? 1 : 0).starts_with(closer); };
    if (has_sign()) Take(1);
    if (opener == "{#") {
      while (!rest_.empty() && !at_closer()) Take(1);
    } else {
      Add(Type::kMark, opener);
      braces_ = 0;
      for (SkipSpace(); !rest_.empty() && (braces_ > 0 || !at_closer()); SkipSpace()) ReadWord();
      Add(Type::kMark, closer);
    }
    if (rest_.empty()) FailAtLine(Code::kInvalidArgument, first_line, "'{}' is not closed", opener);
    const char sign = has_sign() ? Take(1)[0] : '\0';
    Take(2);
    if (sign == '-') SkipSpace();
    if (sign == '\0' && opener != "{{" && At(0) == '\n') Take(1);
  }

  void ReadWord() {
    if (At(0) == '"' || At(0) == '\'') return ReadString();
    size_t length = 0;
    if (IsNamePart(At(0))) {
      const bool is_number = IsDigit(At(0));
      const bool may_be_float = is_number && lexemes_.back().text != ".";
      const auto joins_digits = [&] {
        const bool is_sign =
            (At(length) == '-' || At(length) == '+') && (At(length - 1) | 32) == 'e';
        return may_be_float && (At(length) == '.' || is_sign) && IsDigit(At(length + 1));
      };
      while (IsNamePart(At(length)) || joins_digits()) ++length;
      return Add(is_number ? Type::kNumber : Type::kName, Take(length));
    }
    constexpr std::string_view kPairs[] = {"==", "!=", "<=", ">=", "//", "**"};
    const bool is_pair = std::ranges::count(kPairs, rest_.substr(0, 2)) > 0;
    braces_ += At(0) == '{' ? 1 : At(0) == '}' ? -1 : 0;
    Add(Type::kMark, Take(is_pair ? 2 : FirstCharacter(rest_).length));
  }

  void ReadString() {
    const int first_line = line_;
    const char quote = Take(1)[0];
    std::string text;
    while (At(0) != quote) {
      if (rest_.empty()) FailAtLine(Code::kInvalidArgument, first_line, "a string is not closed");
      const char next = Take(1)[0];
      text += next == '\\' ? ReadEscape() : std::string(1, next);
    }
    Take(1);
    Add(Type::kString, text);
  }

  std::string ReadEscape() {
    constexpr std::string_view kLetters = "ntrbfva0\\'\"";
    const char letter = At(0);
    if (const size_t index = kLetters.find(letter); index != kLetters.npos) {
      Take(1);
      return {"\n\t\r\b\f\v\a\0\\'\""[index]};
    }
    const size_t digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    if (letter == '\n') Take(1);
    if (digits == 0) return letter == '\n' ? "" : "\\";
    const std::string_view hex = Take(1 + digits).substr(1);
    int32_t code = -1;
    const char* end = std::from_chars(hex.data(), hex.data() + hex.size(), code, 16).ptr;
    if (end != hex.data() + hex.size() || !utf8proc_codepoint_valid(code)) {
      FailAtLine(Code::kInvalidArgument, line_, R"('\{}' does not give a character)", letter);
    }
    uint8_t bytes[4];
    return {bytes, bytes + utf8proc_encode_char(code, bytes)};
  }

  std::string_view rest_;
  int line_ = 1;
  int braces_ = 0;
  bool at_line_start_ = true;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> LexTemplate(std::string_view source) {
  std::string text = ReplaceAll(ReplaceAll(source, "\r\n", "\n"), "\r", "\n");
  if (text.ends_with('\n')) text.pop_back();
  if (constexpr std::string_view kBom = "\uFEFF"; text.starts_with(kBom))
    text.erase(0, kBom.size());
  return Lexer(text).Run();
}

}  // namespace mx::chat
