#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer.h"

namespace mx {

// Tokens by their bytes, as a trie laid out in depth-first order.
struct TokenTrie {
  struct Node {
    uint8_t byte;
    uint16_t depth;  // the bytes before this one
    int32_t after_subtree;
    // The tokens that end here run up to the next node's first.
    int32_t first_token;
  };

  // Tokens must come in the order of their bytes.
  void Add(int32_t token, std::string_view bytes, std::string_view previous_bytes);
  void Finish();

  std::span<const int32_t> TokensAt(int32_t node) const {
    return {tokens.data() + nodes[node].first_token, tokens.data() + nodes[node + 1].first_token};
  }

  std::vector<Node> nodes;  // the last only marks the end
  std::vector<int32_t> tokens;
};

// Inside a string nearly every token is allowed, which would make a search of all of them slow.
// So plain tokens, made of whole characters that need no escape, are judged by length alone there.
class TokenIndex {
 public:
  static constexpr uint8_t kNotPlain = 255;

  explicit TokenIndex(const Tokenizer& tokenizer);

  // Empty for a token that is never written.
  std::string_view bytes(int32_t token) const;
  // Whether some value could not be finished without a token of these bytes.
  bool IsEssential(std::string_view bytes) const;

  const TokenTrie& all() const { return all_; }
  const TokenTrie& not_plain() const { return not_plain_; }
  // In characters, for each token.
  std::span<const uint8_t> plain_lengths() const { return plain_lengths_; }
  int64_t longest_plain() const { return longest_plain_; }
  int64_t most_bytes() const { return most_bytes_; }

 private:
  void BuildTries();

  std::string bytes_;
  std::vector<size_t> starts_;
  std::vector<uint8_t> plain_lengths_;
  int64_t longest_plain_ = 1;
  int64_t most_bytes_ = 0;
  bool splits_characters_ = false;
  TokenTrie all_;
  TokenTrie not_plain_;
};

}  // namespace mx
