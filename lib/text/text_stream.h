#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "text/tokenizer.h"

namespace mx {

// Turns tokens into text one at a time. It gives out only whole characters, and the parts join to
// what Decode gives for all the tokens at once.
class TextStream {
 public:
  // Goes on from `history`, whose own text is not given out.
  explicit TextStream(const Tokenizer& tokenizer, std::span<const int32_t> history = {});

  // Both append to `text`.
  void Push(int32_t id, std::string& text);
  void Flush(std::string& text);

 private:
  const Tokenizer* tokenizer_;
  bool at_start_ = true;
  std::string partial_character_;
};

std::string Decode(const Tokenizer& tokenizer, std::span<const int32_t> ids);

}  // namespace mx
