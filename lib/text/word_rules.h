// How byte-level vocabularies cut text into words, by the names that GGUF gives the rules.
#pragma once

#include <span>
#include <string_view>

#include "base/json.h"

namespace mx {

struct WordRule {
  std::string_view name;
  // Empty for GPT-2's.
  std::string_view pattern = {};
  bool splits_digits_first = false;
  // Whether a word that is in the vocabulary skips the merges.
  bool whole_words_first = false;
  bool adds_bos = false;
  // Each cuts what the one before it has left.
  std::span<const std::string_view> earlier_patterns = {};

  // As tokenizer.json has it.
  JsonObject PreTokenizer() const;
};

std::span<const WordRule> WordRules();

// The rule that cuts text as this tokenizer.json does, if there is one.
const WordRule* FindWordRule(const Json& tokenizer);

}  // namespace mx
