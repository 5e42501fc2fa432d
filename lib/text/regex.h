#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/function_ref.h"

struct pcre2_real_code_8;

namespace mx {

// A Unicode regular expression as tokenizer.json writes them. Safe to share between threads.
class Regex {
 public:
  // `where` is named if the pattern is wrong.
  Regex(std::string_view pattern, std::string_view where);
  static Regex Literal(std::string_view text, std::string_view where);

  // Cuts valid UTF-8 into matches and the text between them, leaving out empty parts.
  void Split(std::string_view text,
             FunctionRef<void(std::string_view part, bool matched)> visit) const;
  // Whether some part of valid UTF-8 matches.
  bool IsIn(std::string_view text) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace mx
