#include "text/added_tokens.h"

#include "base/error.h"
#include "text/character_classes.h"
#include "text/utf8.h"

namespace mx {

AddedToken AddedToken::FromJson(const Json& entry, int32_t id) {
  const std::string_view content = entry["content"].String();
  return {.content = std::string(content),
          .id = id,
          .control = entry["special"].BoolOr(false) && !content.starts_with(kSentinelPrefix),
          .whole_word = entry["single_word"].BoolOr(false),
          .absorbs_space_before = entry["lstrip"].BoolOr(false),
          .absorbs_space_after = entry["rstrip"].BoolOr(false)};
}

void AddedTokens::Add(const AddedToken& token) {
  // Every length is tried at every place in a text.
  constexpr size_t kMaxAddedTokenBytes = 1024;
  if (token.content.size() > kMaxAddedTokenBytes) {
    Fail(Code::kBadFile, "the tokenizer's added token {} is longer than the limit of {} bytes",
         token.id, kMaxAddedTokenBytes);
  }
  if (token.content.empty()) return;
  lengths_by_first_byte_[static_cast<uint8_t>(token.content[0])].insert(token.content.size());
  tokens_[token.content] = token;
}

const AddedToken* AddedTokens::LongestAt(std::string_view text) const {
  for (const size_t length : lengths_by_first_byte_[static_cast<uint8_t>(text[0])]) {
    if (length > text.size()) continue;
    const auto found = tokens_.find(text.substr(0, length));
    if (found != tokens_.end()) return &found->second;
  }
  return nullptr;
}

void AddedTokens::Split(std::string_view text, bool parse_control, std::vector<int32_t>& ids,
                        FunctionRef<void(std::string_view, bool)> encode) const {
  size_t done = 0;
  for (size_t at = 0; at < text.size();) {
    const AddedToken* token = LongestAt(text.substr(at));
    if (token == nullptr) {
      ++at;
      continue;
    }
    const size_t begin = at;
    at += token->content.size();
    if (token->control && !parse_control) continue;
    if (token->whole_word &&
        ((begin > 0 && IsWordCharacter(LastCharacter(text.substr(0, begin)).code_point)) ||
         (at < text.size() && IsWordCharacter(FirstCharacter(text.substr(at)).code_point)))) {
      continue;
    }

    const std::string_view before =
        TrimWhitespace(text.substr(done, begin - done), false, token->absorbs_space_before);
    at = text.size() - TrimWhitespace(text.substr(at), token->absorbs_space_after, false).size();
    if (!before.empty()) encode(before, done == 0);
    ids.push_back(token->id);
    done = at;
  }
  if (done < text.size()) encode(text.substr(done), done == 0);
}

}  // namespace mx
