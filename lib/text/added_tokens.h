#pragma once

#include <array>
#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "base/json.h"
#include "text/string_map.h"

namespace mx {

constexpr int32_t kMaxTokenId = (1 << 22) - 1;
// Of a unigram or SentencePiece vocabulary.
constexpr size_t kMaxPieceBytes = 256;

// T5's sentinels, such as <extra_id_0>, are how a user marks a gap and how the answer refers to it.
// So they are ordinary tokens: always parsed, and always shown.
constexpr std::string_view kSentinelPrefix = "<extra_id_";

inline int32_t ParseTokenId(const Json& id) {
  return static_cast<int32_t>(id.Integer(0, kMaxTokenId));
}

// Configs give a token as its text, or as an entry that has it.
inline std::string_view TokenText(const Json& token) {
  return (token.IsString() ? token : token["content"]).String();
}

// A token that is matched whole, before the rest of the text is encoded.
struct AddedToken {
  std::string content;
  int32_t id = 0;
  bool control = true;
  bool whole_word = false;
  bool absorbs_space_before = false;
  bool absorbs_space_after = false;

  // From an entry of tokenizer.json, or one of tokenizer_config.json, which has no id in it.
  static AddedToken FromJson(const Json& entry) {
    return FromJson(entry, ParseTokenId(entry["id"]));
  }
  static AddedToken FromJson(const Json& entry, int32_t id);
};

class AddedTokens {
 public:
  void Add(const AddedToken& token);

  // Appends the ids of the added tokens in `text`, and hands each stretch between them to
  // `encode`, in order. Control tokens stay text unless `parse_control` is set.
  void Split(std::string_view text, bool parse_control, std::vector<int32_t>& ids,
             FunctionRef<void(std::string_view stretch, bool at_start)> encode) const;

 private:
  const AddedToken* LongestAt(std::string_view text) const;

  StringMap<AddedToken> tokens_;
  std::array<std::set<size_t, std::greater<>>, 256> lengths_by_first_byte_;
};

}  // namespace mx
