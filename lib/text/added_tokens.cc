#include "text/added_tokens.h"

#include "text/utf8.h"

namespace mx {

AddedToken AddedToken::FromJson(const Json& entry, int32_t id) {
  return {.content = entry["content"].String(),
          .id = id,
          .control = entry["special"].BoolOr(false),
          .whole_word = entry["single_word"].BoolOr(false),
          .absorbs_space_before = entry["lstrip"].BoolOr(false),
          .absorbs_space_after = entry["rstrip"].BoolOr(false)};
}

void AddedTokens::Add(const AddedToken& token) {
  if (token.content.empty()) return;
  lengths_by_first_byte_[static_cast<uint8_t>(token.content[0])].insert(token.content.size());
  tokens_[token.content] = token;
}

const AddedToken* AddedTokens::LongestAt(std::string_view text) const {
  for (const size_t length : lengths_by_first_byte_[static_cast<uint8_t>(text[0])]) {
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

    std::string_view before = text.substr(done, begin - done);
    while (token->absorbs_space_before && !before.empty() &&
           IsWhitespace(LastCharacter(before).code_point)) {
      before.remove_suffix(LastCharacter(before).length);
    }
    while (token->absorbs_space_after && at < text.size() &&
           IsWhitespace(FirstCharacter(text.substr(at)).code_point)) {
      at += FirstCharacter(text.substr(at)).length;
    }
    if (!before.empty()) encode(before, done == 0);
    ids.push_back(token->id);
    done = at;
  }
  if (done < text.size()) encode(text.substr(done), done == 0);
}

}  // namespace mx
