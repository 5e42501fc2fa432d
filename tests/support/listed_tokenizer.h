// A vocabulary given piece by piece, for tests of the layers above text/.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer.h"

namespace mx::test {

class ListedTokenizer : public Tokenizer {
 public:
  // The 256 bytes have the ids from `first_byte` on, unless `pieces` replaces them.
  explicit ListedTokenizer(const std::map<int32_t, Piece>& pieces, int32_t first_byte = 0)
      : first_byte_(first_byte) {
    for (int byte = 0; byte < 256; ++byte) {
      SetPiece(first_byte + byte, {std::string(1, static_cast<char>(byte))});
    }
    for (const auto& [id, piece] : pieces) {
      SetPiece(id, piece);
      if (piece.bytes.size() > 1) long_ids_.push_back(id);
    }
  }

  // Takes any bytes. What is not one of the chosen kinds of piece is spelled a byte at a time.
  std::vector<int32_t> Spell(std::string_view text, bool controls, bool others) const {
    std::vector<int32_t> ids;
    for (; !text.empty(); text.remove_prefix(piece(ids.back()).bytes.size())) {
      const auto found = std::ranges::find_if(long_ids_, [&](int32_t id) {
        const auto& [bytes, control] = piece(id);
        return (control ? controls : others) && bytes[0] == text[0] && text.starts_with(bytes);
      });
      ids.push_back(found != long_ids_.end() ? *found : first_byte_ + uint8_t(text[0]));
    }
    return ids;
  }

 private:
  void EncodeValid(std::string_view text, EncodeOptions options,
                   std::vector<int32_t>& ids) const override {
    for (const int32_t id : Spell(text, options.parse_control, /*others=*/true)) ids.push_back(id);
  }

  int32_t first_byte_;
  std::vector<int32_t> long_ids_;
};

}  // namespace mx::test
