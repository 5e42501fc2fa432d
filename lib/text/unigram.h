#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace mx {

// The split of a word with the best total score, from the "model" object of tokenizer.json. It adds
// in double precision, as `tokenizers` does; sentencepiece's floats break ties differently.
class Unigram {
 public:
  // `is_control` names the ids that text must never turn into.
  Unigram(const Json& model, FunctionRef<bool(int32_t)> is_control);

  void EncodeWord(std::string_view word, std::vector<int32_t>& ids) const;

 private:
  struct Entry {
    std::string text;
    int32_t id = -1;
    double score = 0;
  };

  // Calls visit(entry) for each piece that the text starts with, the shortest first.
  template <class Visit>
  void ForEachPrefix(std::string_view text, Visit visit) const;

  // In order of their text.
  std::vector<Entry> entries_;
  Entry unknown_;
};

}  // namespace mx
