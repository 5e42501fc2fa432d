#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace mx {

// Whether every search of the table stays within it, and finds short keys and short replacements.
// SentencePiece takes all of that on trust.
bool IsSoundCharacterMap(std::string_view table);

// The "Precompiled" normaliser of tokenizer.json: SentencePiece's table of replacements, applied
// to one grapheme at a time as `tokenizers` does.
class CharacterMap {
 public:
  explicit CharacterMap(const Json& base64_table);

  std::string Apply(std::string_view text) const;

 private:
  std::optional<std::string_view> ReplacementOfShortestPrefix(std::string_view text) const;

  // A double-array trie, whose leaves are offsets into the NUL-separated replacements.
  std::vector<uint32_t> trie_;
  std::string replacements_;
};

}  // namespace mx
