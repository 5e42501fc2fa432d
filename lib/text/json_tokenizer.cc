#include "text/json_tokenizer.h"

#include <set>
#include <variant>

#include "text/added_tokens.h"
#include "text/bpe.h"
#include "text/text_pipeline.h"
#include "text/unigram.h"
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

// Early files do not name their model's type.
bool IsUnigram(const Json& model) {
  return model["type"].StringOr(model["vocab"].IsArray() ? "Unigram" : "") == "Unigram";
}

using WordModel = std::variant<Bpe, Unigram>;

WordModel ReadWordModel(const Json& file, bool byte_level) {
  std::set<int32_t> control;
  file["added_tokens"].ForEachItem([&](const Json& entry) {
    if (entry["special"].BoolOr(false)) control.insert(ParseTokenId(entry["id"]));
  });
  const auto is_control = [&](int32_t id) { return control.contains(id); };
  if (!IsUnigram(file["model"])) return Bpe(file["model"], byte_level, is_control);
  if (byte_level) file["pre_tokenizer"].RejectAsUnsupported();
  return Unigram(file["model"], is_control);
}

class JsonTokenizer : public Tokenizer {
 public:
  explicit JsonTokenizer(const Json& file)
      : pipeline_(file["normalizer"], file["pre_tokenizer"]),
        words_(ReadWordModel(file, pipeline_.byte_level())) {
    AddVocabulary(file["model"]);
    file["added_tokens"].ForEachItem([&](const Json& entry) { AddToken(entry); });
    bos_ = FindBos(file["post_processor"]);
    if (bos_ >= size()) file["post_processor"].Reject("of tokens in the vocabulary");
    adds_bos_ = bos_.has_value();
    prefixes_space_ = pipeline_.prefixes_space();
  }

 private:
  std::string Spelling(std::string_view token) const {
    return pipeline_.byte_level() ? DecodeByteLevel(token) : ReplaceAll(token, kSpaceMark, " ");
  }

  void AddVocabulary(const Json& model) {
    if (IsUnigram(model)) {
      int32_t id = 0;
      return model["vocab"].ForEachItem(
          [&](const Json& entry) { SetPiece(id++, {Spelling(entry.Item(0).String())}); });
    }
    const bool byte_fallback = model["byte_fallback"].BoolOr(false);
    model["vocab"].ForEachMember([&](std::string_view token, const Json& id) {
      const std::optional<char> byte = byte_fallback ? ParseBytePiece(token) : std::nullopt;
      SetPiece(ParseTokenId(id), {byte ? std::string(1, *byte) : Spelling(token)});
    });
  }

  void AddToken(const Json& entry) {
    AddedToken token = AddedToken::FromJson(entry);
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
    const auto encode_word = [&](std::string_view word) {
      CheckWordLength(word);
      std::visit([&](const auto& model) { model.EncodeWord(word, ids); }, words_);
    };
    after_normalizing_.Split(pipeline_.Normalize(text, placing), parse_control, ids,
                             [&](std::string_view stretch, bool at_start) {
                               pipeline_.SplitWords(stretch, at_start ? placing : Placing::kLater,
                                                    encode_word);
                             });
  }

  TextPipeline pipeline_;
  WordModel words_;
  AddedTokens before_normalizing_;
  AddedTokens after_normalizing_;
};

}  // namespace

std::shared_ptr<Tokenizer> OpenJsonTokenizer(const Json& file) {
  return std::make_shared<JsonTokenizer>(file);
}

}  // namespace mx
