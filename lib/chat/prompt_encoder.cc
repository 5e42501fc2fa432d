#include "chat/prompt_encoder.h"

#include <algorithm>

#include "text/utf8.h"

namespace mx::chat {

PromptEncoder::PromptEncoder(std::shared_ptr<const Tokenizer> tokenizer,
                             std::span<const std::string> markers)
    : tokenizer_(std::move(tokenizer)) {
  for (int32_t id = 0; id < tokenizer_->size(); ++id) {
    const Piece& piece = tokenizer_->piece(id);
    if (piece.control) Add({piece.bytes, id, true});
  }
  const auto encode = [&](std::string_view text, bool parse_control) {
    return tokenizer_->Encode(text, {.parse_control = parse_control, .continues = true});
  };
  // SentencePiece's unknown token has a text of its own, but its name is parsed like a control's.
  constexpr const char* kUnknown = "<unk>";
  const std::vector<int32_t> unknown = encode(kUnknown, true);
  if (unknown.size() == 1 && unknown != encode(kUnknown, false)) Add({kUnknown, unknown[0], true});
  for (const std::string& marker : markers) {
    const std::vector<int32_t> ids = encode(marker, false);
    if (ids.size() == 1 && tokenizer_->piece(ids[0]).bytes == marker) Add({marker, ids[0], false});
  }
}

void PromptEncoder::Add(Special token) {
  finder_.Add({.content = token.name, .id = static_cast<int32_t>(specials_.size())});
  specials_.push_back(std::move(token));
}

std::vector<PromptEncoder::Occurrence> PromptEncoder::Locate(std::string_view text) const {
  std::vector<Occurrence> found;
  std::vector<int32_t> indices;
  size_t at = 0;
  const auto pass = [&](std::string_view stretch, bool) {
    for (const int32_t index : indices) {
      found.push_back({at, &specials_[index]});
      at += specials_[index].name.size();
    }
    indices.clear();
    at += stretch.size();
  };
  finder_.Split(text, /*parse_control=*/true, indices, pass);
  pass("", false);
  return found;
}

std::optional<int32_t> PromptEncoder::Leading(std::string_view text) const {
  const std::vector<Occurrence> found = Locate(text);
  return !found.empty() && found[0].at == 0 ? std::optional(found[0].token->id) : std::nullopt;
}

std::optional<int32_t> PromptEncoder::IdOf(std::string_view name) const {
  const auto found = std::ranges::find(specials_, name, &Special::name);
  return found != specials_.end() ? std::optional(found->id) : std::nullopt;
}

std::string PromptEncoder::FlagControls(std::string_view text, char flag) const {
  std::string flagged(text);
  for (const auto& [at, token] : Locate(text)) {
    if (token->control) flagged.insert(at + flagged.size() - text.size(), 1, flag);
  }
  return flagged;
}

bool PromptEncoder::IsAllowed(const Text& text, const Occurrence& occurrence) {
  return text.OriginOf(occurrence.at, occurrence.token->name.size()) <=
         (occurrence.token->control ? Origin::kFormat : Origin::kModel);
}

std::vector<int32_t> PromptEncoder::Encode(const Text& text) const {
  std::vector<Occurrence> controls;
  bool all_allowed = true;
  for (const Occurrence& occurrence : Locate(text.bytes())) {
    const bool allowed = IsAllowed(text, occurrence);
    all_allowed &= allowed;
    if (allowed && occurrence.token->control) controls.push_back(occurrence);
  }
  if (all_allowed) {
    std::vector<int32_t> ids = tokenizer_->Encode(text.bytes(), {.parse_control = true});
    // A normaliser can turn other characters into a control token's name.
    const auto is_control = [&](int32_t id) { return tokenizer_->piece(id).control; };
    if (std::ranges::count_if(ids, is_control) <= std::ssize(controls)) return ids;
  }
  return EncodeApart(text, controls);
}

// The tokenizer is asked what each control token does to the text beside it.
std::vector<int32_t> PromptEncoder::EncodeApart(const Text& text,
                                                std::span<const Occurrence> controls) const {
  const auto encode = [&](const std::string& sample) {
    return tokenizer_->Encode(sample, {.parse_control = true, .continues = true});
  };
  // A vocabulary may have no way to spell it.
  const auto last_id = [&](const std::string& sample) {
    const std::vector<int32_t> all = encode(sample);
    return all.empty() ? -1 : all.back();
  };
  const int32_t unprefixed = last_id("a");
  std::vector<int32_t> ids;
  size_t done = 0;
  bool continues = false;
  bool trims_start = false;
  const auto add_stretch = [&](size_t end, bool trims_end) {
    const std::string_view stretch = std::string_view(text.bytes()).substr(done, end - done);
    EncodePlain(text.Part(TrimWhitespace(stretch, trims_start, trims_end)), continues, ids);
  };
  for (const auto& [at, token] : controls) {
    add_stretch(at, encode("\n" + token->name).size() == 1);
    ids.push_back(token->id);
    done = at + token->name.size();
    trims_start = encode(token->name + "\n").size() == 1;
    continues = last_id(token->name + "a") == unprefixed;
  }
  add_stretch(text.size(), false);
  return ids;
}

void PromptEncoder::EncodePlain(const Text& text, bool continues, std::vector<int32_t>& ids) const {
  const std::string_view bytes = text.bytes();
  size_t done = 0;
  const auto add_up_to = [&](size_t end) {
    const std::vector<int32_t> part =
        tokenizer_->Encode(bytes.substr(done, end - done), {.continues = continues || done > 0});
    ids.insert(ids.end(), part.begin(), part.end());
    done = end;
  };
  // The tokenizer always matches a marker that it sees whole.
  for (const Occurrence& occurrence : Locate(bytes)) {
    if (occurrence.token->control || IsAllowed(text, occurrence)) continue;
    add_up_to(occurrence.at + FirstCharacter(occurrence.token->name).length);
  }
  add_up_to(bytes.size());
}

}  // namespace mx::chat
