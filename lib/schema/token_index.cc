#include "schema/token_index.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "schema/constraint.h"
#include "text/utf8.h"

namespace mx {
namespace {

constexpr size_t kMaxTokenBytes = 1024;
// What SentencePiece prints for its unknown token, which stands for no text in particular.
constexpr std::string_view kUnknownSurface = " \u2047 ";

bool IsPrintableAscii(uint8_t byte) { return byte >= ' ' && byte <= '~'; }
bool IsContinuation(uint8_t byte) { return (byte & 0xC0) == 0x80; }

bool HasWholeCharacters(const std::string& bytes) {
  if (std::ranges::all_of(bytes, [](uint8_t byte) { return byte < 0x80; })) return true;
  std::string rest = bytes;
  std::string repaired;
  DrainUtf8(rest, repaired, /*flush=*/true);
  return repaired == bytes;
}

uint8_t PlainLength(std::string_view bytes) {
  const auto needs_escape = [](uint8_t byte) { return byte < ' ' || byte == '"' || byte == '\\'; };
  if (std::ranges::any_of(bytes, needs_escape)) return TokenIndex::kNotPlain;
  const int64_t length = std::ssize(bytes) - std::ranges::count_if(bytes, IsContinuation);
  return static_cast<uint8_t>(std::min<int64_t>(length, TokenIndex::kNotPlain));
}

// Orders most tokens without a look at their bytes.
uint64_t LeadingBytes(std::string_view bytes) {
  uint64_t key = 0;
  for (size_t i = 0; i < sizeof key; ++i) {
    key = key << 8 | (i < bytes.size() ? static_cast<uint8_t>(bytes[i]) : 0);
  }
  return key;
}

}  // namespace

void TokenTrie::Add(int32_t token, std::string_view bytes, std::string_view previous_bytes) {
  const size_t shared = std::ranges::mismatch(bytes, previous_bytes).in1 - bytes.begin();
  for (size_t depth = shared; depth < bytes.size(); ++depth) {
    nodes.push_back({static_cast<uint8_t>(bytes[depth]), static_cast<uint16_t>(depth), 0,
                     static_cast<int32_t>(tokens.size())});
  }
  tokens.push_back(token);
}

void TokenTrie::Finish() {
  nodes.push_back({0, 0, 0, static_cast<int32_t>(tokens.size())});
  std::vector<int32_t> path;
  for (int32_t node = 0; node < std::ssize(nodes); ++node) {
    for (; path.size() > nodes[node].depth; path.pop_back())
      nodes[path.back()].after_subtree = node;
    path.push_back(node);
  }
}

TokenIndex::TokenIndex(const Tokenizer& tokenizer) {
  std::array<bool, 256> has_byte = {};
  for (int32_t token = 0; token < tokenizer.size(); ++token) {
    const Piece& piece = tokenizer.piece(token);
    if (!piece.control && piece.bytes.size() == 1) has_byte[uint8_t(piece.bytes[0])] = true;
  }
  // With these any value can be finished, since any character can be escaped.
  for (uint8_t byte = 0; byte < 0x80; ++byte) {
    if (has_byte[byte] || !IsPrintableAscii(byte)) continue;
    Fail(Code::kUnsupported, "the model cannot write JSON: its vocabulary has no token for '{}'",
         static_cast<char>(byte));
  }
  // A character may be left unfinished only if there is every means to finish it.
  splits_characters_ = !std::ranges::contains(std::span(has_byte).subspan(0x80, 0x40), false);

  for (int32_t token = 0; token < tokenizer.size(); ++token) {
    const auto& [bytes, control] = tokenizer.piece(token);
    const bool whole = HasWholeCharacters(bytes);
    const bool usable = !control && !bytes.empty() && bytes.size() <= kMaxTokenBytes &&
                        bytes != kUnknownSurface && (whole || splits_characters_);
    starts_.push_back(bytes_.size());
    plain_lengths_.push_back(usable && whole ? PlainLength(bytes) : kNotPlain);
    if (!usable) continue;
    bytes_ += bytes;
    most_bytes_ = std::max(most_bytes_, std::ssize(bytes));
    if (plain_lengths_.back() == kNotPlain) continue;
    longest_plain_ = std::max<int64_t>(longest_plain_, plain_lengths_.back());
  }
  starts_.push_back(bytes_.size());
  BuildTries();
}

void TokenIndex::BuildTries() {
  std::vector<std::pair<uint64_t, int32_t>> order;
  for (int32_t token = 0; token < std::ssize(plain_lengths_); ++token) {
    if (!bytes(token).empty()) order.emplace_back(LeadingBytes(bytes(token)), token);
  }
  std::ranges::sort(order, [&](const auto& a, const auto& b) {
    return a.first != b.first ? a.first < b.first : bytes(a.second) < bytes(b.second);
  });
  const auto add = [&](int32_t token, TokenTrie& trie) {
    trie.Add(token, bytes(token), trie.tokens.empty() ? "" : bytes(trie.tokens.back()));
  };
  for (const auto& [key, token] : order) {
    add(token, all_);
    if (plain_lengths_[token] == kNotPlain) add(token, not_plain_);
  }
  all_.Finish();
  not_plain_.Finish();
}

std::string_view TokenIndex::bytes(int32_t token) const {
  if (token < 0 || token >= std::ssize(plain_lengths_)) return {};
  return std::string_view(bytes_).substr(starts_[token], starts_[token + 1] - starts_[token]);
}

bool TokenIndex::IsEssential(std::string_view bytes) const {
  return bytes.size() == 1 &&
         (IsPrintableAscii(bytes[0]) || (splits_characters_ && IsContinuation(bytes[0])));
}

std::shared_ptr<const TokenIndex> IndexTokens(const Tokenizer& tokenizer) {
  return std::make_shared<TokenIndex>(tokenizer);
}

}  // namespace mx
