#include "text/tokenizer.h"

#include <algorithm>
#include <charconv>
#include <functional>

#include "base/error.h"
#include "text/added_tokens.h"
#include "text/gguf_vocabulary.h"
#include "text/json_tokenizer.h"
#include "text/sentencepiece_tokenizer.h"
#include "text/utf8.h"

namespace mx {
namespace {

constexpr int64_t kMaxTextBytes = 256 << 20;
// In order of preference.
constexpr std::string_view kTokenizerFiles[] = {
    "tokenizer.json",     "tokenizer.model",    "spiece.model",      "tokenizer.model.v7",
    "tokenizer.model.v3", "tokenizer.model.v2", "tokenizer.model.v1"};

const std::string_view* FindTokenizerFile(const Folder& folder) {
  const auto* found = std::ranges::find_if(kTokenizerFiles,
                                           [&](std::string_view file) { return folder.Has(file); });
  return found == std::end(kTokenizerFiles) ? nullptr : found;
}

std::shared_ptr<Tokenizer> OpenEitherKind(const File& file, const Folder* folder) {
  return file.name().ends_with(".json") ? OpenJsonTokenizer(Json::Read(file))
                                        : OpenSentencePiece(file, folder);
}

}  // namespace

std::string_view Tokenizer::ChooseFile(const Folder& folder) {
  const std::string_view* file = FindTokenizerFile(folder);
  if (file == nullptr) {
    Fail(Code::kNotFound, "{} has no tokenizer: none of {}", folder.name(),
         JoinNames(kTokenizerFiles));
  }
  // Mistral trained with SentencePiece, and its tokenizer.json files differ on runs of spaces.
  const std::string family = folder.ReadJsonIfPresent("config.json")["model_type"].StringOr("");
  const bool is_mistral = family == "mixtral" || family == "mistral" || folder.Has("params.json");
  return is_mistral && folder.Has("tokenizer.model") ? "tokenizer.model" : *file;
}

bool Tokenizer::IsIn(const Folder& folder) { return FindTokenizerFile(folder) != nullptr; }

std::shared_ptr<const Tokenizer> Tokenizer::Open(const File& file) {
  return OpenEitherKind(file, nullptr);
}

std::shared_ptr<const Tokenizer> Tokenizer::Open(const Folder& folder) {
  const auto tokenizer = OpenEitherKind(*folder.Open(ChooseFile(folder)), &folder);
  tokenizer->ApplyBosSettings(folder.ReadJsonIfPresent("tokenizer_config.json"));
  return tokenizer;
}

std::shared_ptr<const Tokenizer> Tokenizer::OpenGguf(const Json& metadata) {
  const auto tokenizer = OpenGgufVocabulary(metadata);
  if (const Json id = metadata["tokenizer.ggml.bos_token_id"]) {
    tokenizer->bos_ = static_cast<int32_t>(id.Integer(0, tokenizer->size() - 1));
  }
  tokenizer->adds_bos_ = metadata["tokenizer.ggml.add_bos_token"].BoolOr(
      tokenizer->adds_bos_ || AddsBosByDefault(metadata));
  return tokenizer;
}

void Tokenizer::ApplyBosSettings(const Json& tokenizer_config) {
  adds_bos_ = tokenizer_config["add_bos_token"].BoolOr(adds_bos_);
  const Json token = tokenizer_config["bos_token"];
  if (!token || (adds_bos_ && bos_)) return;
  const std::string_view name = TokenText(token);
  const auto found = std::ranges::find_if(
      pieces_, [&](const Piece& piece) { return piece.control && piece.bytes == name; });
  if (found != pieces_.end()) bos_ = static_cast<int32_t>(found - pieces_.begin());
  if (!bos_ && adds_bos_) token.Reject("a control token of the vocabulary");
}

std::vector<int32_t> Tokenizer::Encode(std::string_view text, EncodeOptions options) const {
  if (std::ssize(text) > kMaxTextBytes) {
    Fail(Code::kInvalidArgument, "the text has {} bytes; the limit is {}", text.size(),
         kMaxTextBytes);
  }
  CheckUtf8(text, "the text");
  std::vector<int32_t> ids;
  EncodeValid(text, options, ids);
  if (!options.add_bos) return ids;
  if (!bos_) Fail(Code::kInvalidArgument, "the tokenizer has no BOS token");
  // A formatted prompt often spells its own BOS, and two would harm the answer.
  if (ids.empty() || ids[0] != *bos_) ids.insert(ids.begin(), *bos_);
  return ids;
}

void Tokenizer::CheckWordLength(std::string_view word) {
  if (word.size() < INT32_MAX) return;
  Fail(Code::kInvalidArgument, "the text normalises to a word of more than the limit of 2 GiB");
}

const Piece& Tokenizer::piece(int32_t id) const {
  static const Piece padding;
  return id >= 0 && id < size() ? pieces_[id] : padding;
}

void Tokenizer::SetPiece(int32_t id, Piece piece) {
  if (id >= size()) pieces_.resize(id + 1);
  pieces_[id] = std::move(piece);
}

std::optional<char> ParseBytePiece(std::string_view piece) {
  if (piece.size() != 6 || !piece.starts_with("<0x") || !piece.ends_with('>')) return std::nullopt;
  uint8_t byte = 0;
  if (std::from_chars(&piece[3], &piece[5], byte, 16).ptr != &piece[5]) return std::nullopt;
  return static_cast<char>(byte);
}

}  // namespace mx
