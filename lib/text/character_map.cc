#include "text/character_map.h"

#include <cstring>
#include <tuple>
#include <utility>

#include <absl/strings/escaping.h>

#include "text/added_tokens.h"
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

// SentencePiece has room for this many matches at one place.
constexpr int kMaxKeyBytes = 32;
constexpr size_t kMaxMapBytes = 4 << 20;

// The trie, which is empty if the table cannot hold it, and the replacements.
std::pair<std::vector<uint32_t>, std::string_view> SplitMap(std::string_view table) {
  uint32_t trie_bytes = 0;
  if (table.size() >= 4) std::memcpy(&trie_bytes, table.data(), 4);
  if (trie_bytes == 0 || trie_bytes % 4 != 0 || trie_bytes > table.size() - 4) return {};
  std::vector<uint32_t> trie(trie_bytes / 4);
  std::memcpy(trie.data(), &table[4], trie_bytes);
  return {std::move(trie), table.substr(4 + trie_bytes)};
}

}  // namespace

bool IsSoundCharacterMap(std::string_view table) {
  if (table.size() > kMaxMapBytes) return false;
  const auto [trie, replacements] = SplitMap(table);
  // A node's children lie at its place XOR their labels.
  const auto fits = [size = trie.size()](uint32_t node) { return (node | 0xFF) < size; };
  if (trie.empty() || !fits(ChildMask(trie[0]))) return false;
  // The nodes that keys of one length lead to. Keys share nodes, so each length is one sweep.
  std::vector<bool> reached(trie.size());
  reached[ChildMask(trie[0])] = true;
  for (int length = 1; length <= kMaxKeyBytes + 1; ++length) {
    std::vector<bool> next(trie.size());
    bool goes_on = false;
    for (uint32_t at = 0; at < trie.size(); ++at) {
      const uint32_t unit = trie[at];
      if (LabelOf(unit) > 0xFF || !fits(at) || !reached[at ^ LabelOf(unit)]) continue;
      const uint32_t node = at ^ ChildMask(unit);
      if (!fits(node)) return false;
      next[node] = goes_on = true;
      if (!EndsKey(unit)) continue;
      const size_t start = trie[node] & ~kLeafBit;
      if (start >= replacements.size() ||
          replacements.substr(start, kMaxPieceBytes + 1).find('\0') == std::string_view::npos)
        return false;
    }
    if (!goes_on) return true;
    reached = std::move(next);
  }
  return false;
}

CharacterMap::CharacterMap(const Json& base64_table) {
  std::string table;
  if (!absl::Base64Unescape(base64_table.String(), &table) || !IsSoundCharacterMap(table))
    base64_table.Reject("a SentencePiece character map in base64, within its limits");
  std::tie(trie_, replacements_) = SplitMap(table);
}

std::optional<std::string_view> CharacterMap::ReplacementOfShortestPrefix(
    std::string_view text) const {
  uint32_t node = ChildMask(trie_[0]);
  for (const uint8_t byte : text) {
    const uint32_t unit = trie_[node ^= byte];
    if (byte == 0 || LabelOf(unit) != byte) break;
    node ^= ChildMask(unit);
    if (EndsKey(unit)) return replacements_.c_str() + (trie_[node] & ~kLeafBit);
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
