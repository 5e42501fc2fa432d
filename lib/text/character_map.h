#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace mx {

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
