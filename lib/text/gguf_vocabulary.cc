#include "text/gguf_vocabulary.h"

#include <algorithm>
#include <format>
#include <string>
#include <unordered_set>
#include <vector>

#include <sentencepiece_model.pb.h>
#include <boost/json/value.hpp>

#include "base/error.h"
#include "proto/lists.h"
#include "text/json_tokenizer.h"
#include "text/sentencepiece_tokenizer.h"
#include "text/utf8.h"
#include "text/word_rules.h"

namespace mx {
namespace {

class GgufTokens {
 public:
  explicit GgufTokens(const Json& metadata) : metadata_(metadata), tokens_((*this)["tokens"]) {
    tokens_.Item(0);
    const Json listed = (*this)["token_type"];
    for (int32_t id = 0; id < size(); ++id) {
      auto type = listed                     ? static_cast<TokenType>(listed.Item(id).Integer(0, 6))
                  : ParseBytePiece(text(id)) ? TokenType::kByte
                                             : TokenType::kNormal;
      types_.push_back(std::max(type, TokenType::kNormal));
    }
  }

  Json operator[](std::string_view key) const {
    return metadata_[std::format("tokenizer.ggml.{}", key)];
  }
  int32_t size() const { return static_cast<int32_t>(tokens_.Size()); }
  std::string_view text(int32_t id) const { return tokens_.Item(id).String(); }
  TokenType type(int32_t id) const { return types_[id]; }

  // Old converters did not always give special tokens their type. Returns the id, or -1.
  int32_t Mark(std::string_view key, int32_t usual, TokenType type) {
    const Json stated = (*this)[key];
    const auto id = static_cast<int32_t>(stated           ? stated.Integer(0, size() - 1)
                                         : usual < size() ? usual
                                                          : -1);
    if (id >= 0) types_[id] = type;
    return id;
  }

 private:
  Json metadata_;
  Json tokens_;
  std::vector<TokenType> types_;
};

std::shared_ptr<Tokenizer> OpenAsSentencePiece(GgufTokens tokens, bool unigram,
                                               const std::string& name) {
  const int32_t bos = tokens.Mark("bos_token_id", unigram ? -1 : 1, TokenType::kControl);
  const int32_t eos = tokens.Mark("eos_token_id", unigram ? 1 : 2, TokenType::kControl);
  const int32_t unknown = tokens.Mark("unknown_token_id", unigram ? 2 : 0, TokenType::kUnknown);

  // What follows the last ordinary token is a fine-tune's, or padding.
  int32_t own = tokens.size();
  std::vector<AddedToken> added;
  const auto is_own = [&](int32_t id) {
    const TokenType type = tokens.type(id);
    return id == unknown || type == TokenType::kByte ||
           (type == TokenType::kNormal && !tokens.text(id).starts_with(kSentinelPrefix));
  };
  for (; own > 0 && !is_own(own - 1); --own) {
    const TokenType type = tokens.type(own - 1);
    const std::string_view text = tokens.text(own - 1);
    if (type == TokenType::kUnused || type == TokenType::kUnknown ||
        (unigram && text.starts_with(kSentinelPrefix)))
      continue;
    added.push_back(
        {.content = std::string(text), .id = own - 1, .control = type == TokenType::kControl});
  }

  sentencepiece::ModelProto model;
  const Json scores = tokens["scores"];
  std::unordered_set<std::string_view> seen;
  int bytes = 0;
  for (int32_t id = 0; id < own; ++id) {
    const std::string_view text = tokens.text(id);
    // SentencePiece takes one unknown token, and no empty or repeated one.
    const bool usable = !text.empty() && seen.insert(text).second &&
                        (tokens.type(id) != TokenType::kUnknown || id == unknown);
    auto& piece = AddItem(*model.mutable_pieces());
    piece.set_piece(usable ? std::string(text) : std::format("<unused {}>", id));
    piece.set_type(static_cast<sentencepiece::ModelProto::SentencePiece::Type>(
        usable ? tokens.type(id) : TokenType::kControl));
    piece.set_score(scores ? static_cast<float>(scores.Item(id).Number()) : 0);
    if (tokens.type(id) == TokenType::kByte) ++bytes;
  }
  sentencepiece::TrainerSpec& trainer = *model.mutable_trainer_spec();
  trainer.set_model_type(unigram ? sentencepiece::TrainerSpec::UNIGRAM
                                 : sentencepiece::TrainerSpec::BPE);
  trainer.set_byte_fallback(bytes > 0);
  if (bos >= 0) trainer.set_bos_piece(tokens.text(bos));
  if (eos >= 0) trainer.set_eos_piece(tokens.text(eos));
  if (unknown >= 0) trainer.set_unk_piece(tokens.text(unknown));
  sentencepiece::NormalizerSpec& normalizer = *model.mutable_normalizer_spec();
  normalizer.set_add_dummy_prefix(tokens["add_space_prefix"].BoolOr(true));
  normalizer.set_remove_extra_whitespaces(tokens["remove_extra_whitespaces"].BoolOr(false));
  if (const Json map = tokens["precompiled_charsmap"]) {
    if (!map.Value().is_object()) map.Reject("a list of bytes");
    normalizer.set_precompiled_charsmap(map["bytes"].String());
  }
  return OpenSentencePiece(std::move(model), std::format("the vocabulary of {}", name), added);
}

const WordRule* NamedRule(const Json& name) {
  const auto rule = std::ranges::find(WordRules(), name.StringOr(""), &WordRule::name);
  return rule == WordRules().end() ? nullptr : &*rule;
}

std::shared_ptr<Tokenizer> OpenAsByteLevel(const GgufTokens& tokens, const std::string& name) {
  const WordRule* rule = NamedRule(tokens["pre"]);
  if (rule == nullptr) {
    Fail(Code::kUnsupported, "{} is '{}', a pre-tokenizer that mx does not know; it runs: {}",
         tokens["pre"].Where(), tokens["pre"].StringOr(""),
         JoinNames(WordRules(), [](const WordRule& known) { return known.name; }));
  }
  const std::string what = std::format("a token of {}", name);
  JsonObject vocabulary;
  JsonArray added;
  for (int32_t id = 0; id < tokens.size(); ++id) {
    const TokenType type = tokens.type(id);
    if (type == TokenType::kUnused) continue;
    CheckUtf8(tokens.text(id), what);
    vocabulary.emplace(tokens.text(id), id);
    if (type == TokenType::kNormal || type == TokenType::kByte) continue;
    added.push_back(
        {{"id", id}, {"content", tokens.text(id)}, {"special", type != TokenType::kUserDefined}});
  }
  JsonObject file;
  file["pre_tokenizer"] = rule->PreTokenizer();
  file["added_tokens"] = std::move(added);
  JsonObject& model = file["model"].emplace_object();
  model["ignore_merges"] = rule->whole_words_first;
  model["vocab"] = std::move(vocabulary);
  model["merges"] = tokens["merges"].Value();
  return OpenJsonTokenizer(Json::Of(std::move(file), std::format("the vocabulary of {}", name)));
}

}  // namespace

bool HasGgufVocabulary(const Json& metadata) {
  return metadata["tokenizer.ggml.tokens"].Size() > 0;
}

std::shared_ptr<Tokenizer> OpenGgufVocabulary(const Json& metadata) {
  if (!HasGgufVocabulary(metadata)) Fail(Code::kNotFound, "{} has no tokenizer", metadata.Where());
  if (const Json text = metadata[kWholeTokenizerKey])
    return OpenJsonTokenizer(Json::Parse(text.String(), text.Where()));
  const Json kind = metadata["tokenizer.ggml.model"];
  if (kind.String() == "gpt2") return OpenAsByteLevel(GgufTokens(metadata), metadata.Where());
  if (kind.String() != "llama" && kind.String() != "t5") kind.RejectAsUnsupported();
  return OpenAsSentencePiece(GgufTokens(metadata), kind.String() == "t5", metadata.Where());
}

bool AddsBosByDefault(const Json& metadata) {
  const WordRule* rule = NamedRule(metadata["tokenizer.ggml.pre"]);
  return rule != nullptr && rule->adds_bos;
}

}  // namespace mx
