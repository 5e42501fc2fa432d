#include "text/json_tokenizer.h"

#include <set>

#include "text/added_tokens.h"
#include "text/bpe.h"
#include "text/text_pipeline.h"
#include "text/utf8.h"

namespace mx {
namespace {

// The token that the post-processor puts before a single sequence.
std::optional<int32_t> FindBos(const Json& processor) {
  std::optional<int32_t> bos;
  processor["processors"].ForEachItem([&](const Json& inner) {
    if (!bos) bos = FindBos(inner);
  });
  if (processor["single"].Size() == 0) return bos;
  const Json name = processor["single"].Item(0)["SpecialToken"]["id"];
  if (!name) return bos;
  return ParseTokenId(processor["special_tokens"][name.String()]["ids"].Item(0));
}

Bpe ReadBpe(const Json& file, bool byte_level) {
  std::set<int32_t> control;
  file["added_tokens"].ForEachItem([&](const Json& entry) {
    if (entry["special"].BoolOr(false)) control.insert(ParseTokenId(entry["id"]));
  });
  return {file["model"], byte_level, [&](int32_t id) { return control.contains(id); }};
}

class JsonTokenizer : public Tokenizer {
 public:
  explicit JsonTokenizer(const Json& file)
      : pipeline_(file["normalizer"], file["pre_tokenizer"]),
        bpe_(ReadBpe(file, pipeline_.byte_level())) {
    const bool byte_fallback = file["model"]["byte_fallback"].BoolOr(false);
    file["model"]["vocab"].ForEachMember([&](const std::string& token, const Json& id) {
      const std::optional<char> byte = byte_fallback ? ParseBytePiece(token) : std::nullopt;
      SetPiece(ParseTokenId(id), {byte ? std::string(1, *byte) : Spelling(token)});
    });
    file["added_tokens"].ForEachItem([&](const Json& entry) { AddToken(entry); });
    bos_ = FindBos(file["post_processor"]);
    adds_bos_ = bos_.has_value();
    prefixes_space_ = pipeline_.prefixes_space();
  }

 private:
  std::string Spelling(std::string_view token) const {
    return pipeline_.byte_level() ? DecodeByteLevel(token) : ReplaceAll(token, kSpaceMark, " ");
  }

  void AddToken(const Json& entry) {
    AddedToken token = AddedToken::FromJson(entry, ParseTokenId(entry["id"]));
    const bool normalized = entry["normalized"].BoolOr(false);
    const std::string name = token.content;
    if (normalized) token.content = pipeline_.Normalize(token.content, Placing::kLater);
    (normalized ? after_normalizing_ : before_normalizing_).Add(token);
    const bool literal = token.control || pipeline_.byte_level();
    SetPiece(token.id, {literal ? name : Spelling(token.content), token.control});
  }

  void EncodeValid(std::string_view text, EncodeOptions options,
                   std::vector<int32_t>& ids) const override {
    const Placing first = options.continues ? Placing::kContinuation : Placing::kStart;
    before_normalizing_.Split(
        text, options.parse_control, ids, [&](std::string_view stretch, bool at_start) {
          EncodeStretch(stretch, at_start ? first : Placing::kLater, options.parse_control, ids);
        });
  }

  void EncodeStretch(std::string_view text, Placing placing, bool parse_control,
                     std::vector<int32_t>& ids) const {
    after_normalizing_.Split(pipeline_.Normalize(text, placing), parse_control, ids,
                             [&](std::string_view stretch, bool at_start) {
                               pipeline_.SplitWords(
                                   stretch, at_start ? placing : Placing::kLater,
                                   [&](std::string_view word) { bpe_.EncodeWord(word, ids); });
                             });
  }

  TextPipeline pipeline_;
  Bpe bpe_;
  AddedTokens before_normalizing_;
  AddedTokens after_normalizing_;
};

}  // namespace

std::shared_ptr<Tokenizer> OpenJsonTokenizer(const Path& file) {
  return std::make_shared<JsonTokenizer>(Json::Read(file));
}

}  // namespace mx
