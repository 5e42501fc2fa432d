#include "text/sentencepiece_tokenizer.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <format>
#include <new>
#include <set>
#include <utility>

#include <sentencepiece_processor.h>

#include "base/error.h"
#include "proto/lists.h"
#include "text/added_tokens.h"
#include "text/sentencepiece_model.h"
#include "text/utf8.h"

namespace mx {
namespace {

using sentencepiece::ModelProto;
using sentencepiece::SentencePieceProcessor;

// Whether nothing in the model, neither a piece nor its normaliser, reaches across a newline.
bool LinesAreIndependent(const ModelProto& model) {
  const sentencepiece::TrainerSpec& trainer = model.trainer_spec();
  return trainer.model_type() == sentencepiece::TrainerSpec::BPE && trainer.byte_fallback() &&
         !trainer.treat_whitespace_as_suffix() &&
         model.normalizer_spec().precompiled_charsmap().empty() &&
         !model.normalizer_spec().remove_extra_whitespaces() &&
         std::ranges::none_of(model.pieces(),
                              [](const auto& piece) { return piece.piece().contains('\n'); });
}

void Load(std::unique_ptr<ModelProto> model, const std::string& name,
          SentencePieceProcessor& processor) {
  absl::Status status;
  try {
    status = processor.Load(std::move(model));
  } catch (const std::exception&) {
    // Its tries have an exception of their own for this, and the keys have been checked.
    throw std::bad_alloc();
  }
  if (!status.ok())
    Fail(Code::kBadFile, "{} is not a sound SentencePiece model: {}", name, status.message());
}

// Moves the normaliser to a model of its own, with only the pieces that it must leave as they are.
// What remains of `model` takes text that has been normalised.
std::unique_ptr<ModelProto> TakeNormalizer(ModelProto& model) {
  auto taken = std::make_unique<ModelProto>();
  for (const ModelProto::SentencePiece& piece : model.pieces()) {
    if (piece.type() != piece.UNKNOWN && piece.type() != piece.USER_DEFINED) continue;
    ModelProto::SentencePiece& copy = AddItem(*taken->mutable_pieces());
    copy.set_piece(piece.piece());
    copy.set_type(piece.type());
  }
  sentencepiece::TrainerSpec& trainer = *taken->mutable_trainer_spec();
  trainer.set_model_type(sentencepiece::TrainerSpec::CHAR);
  trainer.set_treat_whitespace_as_suffix(model.trainer_spec().treat_whitespace_as_suffix());
  sentencepiece::NormalizerSpec& remaining = *model.mutable_normalizer_spec();
  taken->mutable_normalizer_spec()->Swap(&remaining);
  remaining.set_add_dummy_prefix(false);
  remaining.set_remove_extra_whitespaces(false);
  remaining.set_escape_whitespaces(false);
  model.clear_denormalizer_spec();
  return taken;
}

bool IsT5Vocabulary(const SentencePieceProcessor& model) {
  return model.pad_id() == 0 && model.eos_id() == 1 && model.GetPieceSize() > 2 &&
         model.IsUnknown(2) && model.bos_id() < 0 &&
         std::ranges::none_of(
             model.model_proto().pieces(),
             [](const auto& piece) { return piece.piece().contains(kSentinelPrefix); });
}

// The library adds the model's prefix to every text, and a continuation must have none. So one of
// its processors normalises, and another encodes what is left once the prefix is cut.
class SentencePieceTokenizer : public Tokenizer {
 public:
  SentencePieceTokenizer(ModelProto proto, const std::string& name,
                         const std::vector<AddedToken>& added, const Json& config)
      : lines_are_independent_(LinesAreIndependent(proto)) {
    CheckSentencePieceModel(proto, name);
    std::unique_ptr<ModelProto> normalizer = TakeNormalizer(proto);
    Load(std::make_unique<ModelProto>(std::move(proto)), name, model_);
    Load(std::move(normalizer), name, normalizer_);
    const bool legacy = config["legacy"].BoolOr(true);
    const int own_size = model_.GetPieceSize();
    for (int id = 0; id < own_size; ++id) AddOwnPiece(id);
    if (IsT5Vocabulary(model_)) AddSentinels(config["extra_ids"]);
    for (const AddedToken& token : added) {
      // Fine-tunes also rename the spare tokens of the vocabulary.
      if (token.id < own_size && token.content == model_.IdToPiece(token.id)) continue;
      AddToken(token);
      if (!legacy) unprefixed_after_.insert(token.id);
    }
    if (model_.bos_id() >= 0) bos_ = model_.bos_id();
    adds_bos_ = bos_.has_value();
    prefixes_space_ = normalizer_spec().add_dummy_prefix();
  }

 private:
  const sentencepiece::NormalizerSpec& normalizer_spec() const {
    return normalizer_.model_proto().normalizer_spec();
  }

  void AddToken(const AddedToken& token) {
    added_.Add(token);
    SetPiece(token.id, {token.content, token.control});
  }

  // They follow the model's own pieces, in falling order.
  void AddSentinels(const Json& extra_ids) {
    constexpr int64_t kUsualCount = 100;
    const int64_t count = extra_ids ? extra_ids.Integer(0, 1 << 16) : kUsualCount;
    for (int64_t n = 0; n < count; ++n) {
      const auto id = static_cast<int32_t>(model_.GetPieceSize() + count - 1 - n);
      AddToken({.content = std::format("{}{}>", kSentinelPrefix, n), .id = id, .control = false});
      unprefixed_after_.insert(id);
    }
  }

  void AddOwnPiece(int id) {
    const std::string& text = model_.IdToPiece(id);
    is_control_.push_back(model_.IsControl(id));
    if (model_.IsControl(id) || model_.IsUnknown(id)) AddToken({.content = text, .id = id});
    if (model_.IsUnknown(id)) {
      unknown_ = id;
      SetPiece(id, {model_.model_proto().trainer_spec().unk_surface()});
    } else if (model_.IsByte(id)) {
      const char byte = ParseBytePiece(text).value();
      byte_ids_[static_cast<uint8_t>(byte)] = id;
      SetPiece(id, {std::string(1, byte)});
    } else if (!model_.IsControl(id)) {
      SetPiece(id, {ReplaceAll(text, kSpaceMark, " ")});
    }
  }

  void EncodeValid(std::string_view text, EncodeOptions options,
                   std::vector<int32_t>& ids) const override {
    added_.Split(text, options.parse_control, ids, [&](std::string_view stretch, bool at_start) {
      const bool continues = at_start ? options.continues : unprefixed_after_.contains(ids.back());
      // A model that drops leading spaces has only its prefix to stand for them.
      const bool loses_space = normalizer_spec().remove_extra_whitespaces() &&
                               IsWhitespace(FirstCharacter(stretch).code_point);
      EncodeStretch(stretch, continues && !loses_space, ids);
    });
  }

  // sentencepiece slows down on long texts, and takes 100 bytes for each of theirs.
  void EncodeStretch(std::string_view text, bool continues, std::vector<int32_t>& ids) const {
    constexpr size_t kLongText = 16 << 10;
    constexpr size_t kPartBytes = 1 << 10;
    const bool in_parts = lines_are_independent_ && text.size() > kLongText;
    for (; !text.empty(); continues = true) {
      const size_t newline = in_parts ? text.find('\n', kPartBytes) : std::string_view::npos;
      const size_t length = std::min(newline, text.size() - 1) + 1;
      EncodeNormalized(Normalize(text.substr(0, length), continues), ids);
      text.remove_prefix(length);
    }
  }

  std::string Normalize(std::string_view text, bool continues) const {
    std::string normalized;
    Check(normalizer_.Normalize(text, &normalized));
    if (!continues || !prefixes_space_) return normalized;
    const std::string_view space = normalizer_spec().escape_whitespaces() ? kSpaceMark : " ";
    if (!model_.model_proto().trainer_spec().treat_whitespace_as_suffix()) {
      if (normalized.starts_with(space)) normalized.erase(0, space.size());
    } else if (normalized.ends_with(space)) {
      normalized.resize(normalized.size() - space.size());
    }
    return normalized;
  }

  void EncodeNormalized(const std::string& text, std::vector<int32_t>& ids) const {
    CheckWordLength(text);
    std::vector<int> found;
    Check(model_.Encode(text, &found));
    const size_t first = ids.size();
    for (const int id : found) {
      if (id != unknown_ && !is_control_[id]) {
        ids.push_back(id);
      } else if (model_.model_proto().trainer_spec().byte_fallback()) {
        // The library matches a control token that is one character, but text must stay text.
        for (const uint8_t byte : model_.IdToPiece(id)) ids.push_back(byte_ids_[byte]);
      } else if (ids.size() == first || ids.back() != unknown_) {
        ids.push_back(unknown_);
      }
    }
  }

  static void Check(const absl::Status& status) {
    if (!status.ok()) Fail(Code::kBadFile, "SentencePiece cannot encode: {}", status.message());
  }

  SentencePieceProcessor normalizer_;
  SentencePieceProcessor model_;
  std::vector<bool> is_control_;
  bool lines_are_independent_;
  int32_t unknown_ = 0;
  std::array<int32_t, 256> byte_ids_{};
  AddedTokens added_;
  std::set<int32_t> unprefixed_after_;
};

}  // namespace

std::vector<AddedToken> ReadAddedTokens(const Folder& folder) {
  std::vector<AddedToken> tokens;
  const Json by_id = folder.ReadJsonIfPresent("tokenizer_config.json")["added_tokens_decoder"];
  by_id.ForEachMember([&](std::string_view key, const Json& entry) {
    int32_t id = -1;
    const char* end = key.data() + key.size();
    if (std::from_chars(key.data(), end, id).ptr != end || id < 0 || id > kMaxTokenId)
      entry.Reject("filed under a token id");
    tokens.push_back(AddedToken::FromJson(entry, id));
  });
  if (by_id) return tokens;

  const Json listed = folder.ReadJsonIfPresent("tokenizer.json")["added_tokens"];
  listed.ForEachItem([&](const Json& entry) { tokens.push_back(AddedToken::FromJson(entry)); });
  if (listed) return tokens;

  folder.ReadJsonIfPresent("added_tokens.json")
      .ForEachMember([&](std::string_view content, const Json& id) {
        tokens.push_back({.content = std::string(content), .id = ParseTokenId(id)});
      });
  return tokens;
}

std::shared_ptr<Tokenizer> OpenSentencePiece(const File& file, const Folder* folder) {
  if (folder == nullptr) return OpenSentencePiece(ReadSentencePieceModel(file), file.name(), {});
  return std::make_shared<SentencePieceTokenizer>(
      ReadSentencePieceModel(file), file.name(), ReadAddedTokens(*folder),
      folder->ReadJsonIfPresent("tokenizer_config.json"));
}

std::shared_ptr<Tokenizer> OpenSentencePiece(sentencepiece::ModelProto model,
                                             const std::string& name,
                                             const std::vector<AddedToken>& added) {
  return std::make_shared<SentencePieceTokenizer>(std::move(model), name, added, Json::Null(name));
}

}  // namespace mx
