#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chat/value.h"
#include "text/added_tokens.h"
#include "text/tokenizer.h"

namespace mx::chat {

// Encodes text so that only a format's own bytes become control tokens. Markers, which are ordinary
// tokens with a meaning to the format such as <tool_call>, may also come from the model's bytes.
class PromptEncoder {
 public:
  // Those of `markers` that are not single tokens are left out.
  PromptEncoder(std::shared_ptr<const Tokenizer> tokenizer, std::span<const std::string> markers);

  std::vector<int32_t> Encode(const Text& text) const;
  // Appends the ids of text in which nothing is a control token.
  void EncodePlain(const Text& text, bool continues, std::vector<int32_t>& ids) const;

  const Tokenizer& tokenizer() const { return *tokenizer_; }
  std::optional<int32_t> IdOf(std::string_view name) const;
  // Puts `flag` before each control token's name.
  std::string FlagControls(std::string_view text, char flag) const;
  // The control token or marker that the text starts with.
  std::optional<int32_t> Leading(std::string_view text) const;

 private:
  struct Special {
    std::string name;
    int32_t id;
    bool control;
  };
  struct Occurrence {
    size_t at;
    const Special* token;
  };

  void Add(Special token);
  std::vector<Occurrence> Locate(std::string_view text) const;
  static bool IsAllowed(const Text& text, const Occurrence& occurrence);
  std::vector<int32_t> EncodeApart(const Text& text, std::span<const Occurrence> controls) const;

  std::shared_ptr<const Tokenizer> tokenizer_;
  std::vector<Special> specials_;
  // Its ids are indices into `specials_`.
  AddedTokens finder_;
};

}  // namespace mx::chat
