#include "text/character_map.h"

#include <cstring>

#include <google/protobuf/stubs/strutil.h>

#include "text/utf8.h"

namespace mx {
namespace {

// A unit of the trie packs its label, whether a key ends there, and the way to its children.
constexpr uint32_t kLeafBit = 1U << 31;
constexpr uint32_t LabelOf(uint32_t unit) { return unit & (kLeafBit | 0xFF); }
constexpr bool EndsKey(uint32_t unit) { return (unit & 0x100) != 0; }
constexpr uint32_t ChildMask(uint32_t unit) { return unit >> 10 << ((unit & 0x200) != 0 ? 8 : 0); }

// Longer graphemes are replaced character by character.
constexpr size_t kMaxGraphemeBytes = 5;

}  // namespace

CharacterMap::CharacterMap(const Json& base64_table) {
  std::string table;
  uint32_t trie_bytes = 0;
  if (google::protobuf::Base64Unescape(base64_table.String(), &table) && table.size() >= 4) {
    std::memcpy(&trie_bytes, table.data(), 4);
  }
  if (trie_bytes == 0 || trie_bytes % 4 != 0 || trie_bytes > table.size() - 4) {
    base64_table.Reject("a SentencePiece character map in base64");
  }
  trie_.resize(trie_bytes / 4);
  std::memcpy(trie_.data(), &table[4], trie_bytes);
  replacements_ = table.substr(4 + trie_bytes);
}

std::optional<std::string_view> CharacterMap::ReplacementOfShortestPrefix(
    std::string_view text) const {
  uint32_t node = ChildMask(trie_[0]);
  for (const uint8_t byte : text) {
    node ^= byte;
    if (byte == 0 || node >= trie_.size() || LabelOf(trie_[node]) != byte) break;
    const uint32_t unit = trie_[node];
    node ^= ChildMask(unit);
    if (!EndsKey(unit)) continue;
    if (node >= trie_.size() || (trie_[node] & ~kLeafBit) > replacements_.size()) break;
    return replacements_.c_str() + (trie_[node] & ~kLeafBit);
  }
  return std::nullopt;
}

std::string CharacterMap::Apply(std::string_view text) const {
  std::string result;
  result.reserve(text.size());
  ForEachGrapheme(text, [&](std::string_view grapheme) {
    if (grapheme.size() <= kMaxGraphemeBytes) {
      if (const auto whole = ReplacementOfShortestPrefix(grapheme)) return void(result += *whole);
    }
    while (!grapheme.empty()) {
      const std::string_view character = grapheme.substr(0, FirstCharacter(grapheme).length);
      result += ReplacementOfShortestPrefix(character).value_or(character);
      grapheme.remove_prefix(character.size());
    }
  });
  CheckUtf8(result, "the output of the tokenizer's character map");
  return result;
}

}  // namespace mx
