#include "text/sentencepiece_tokenizer.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <new>
#include <set>
#include <utility>

#include <model_factory.h>
#include <normalizer.h>

#include "base/error.h"
#include "text/added_tokens.h"
#include "text/sentencepiece_model.h"
#include "text/utf8.h"

namespace mx {
namespace {

using sentencepiece::ModelInterface;
using sentencepiece::normalizer::Normalizer;

// Whether nothing in the model, neither a piece nor its normaliser, reaches across a newline.
bool LinesAreIndependent(const sentencepiece::ModelProto& model) {
  const sentencepiece::TrainerSpec& trainer = model.trainer_spec();
  return trainer.model_type() == sentencepiece::TrainerSpec::BPE && trainer.byte_fallback() &&
         !trainer.treat_whitespace_as_suffix() &&
         model.normalizer_spec().precompiled_charsmap().empty() &&
         !model.normalizer_spec().remove_extra_whitespaces() &&
         std::ranges::none_of(model.pieces(), [](const auto& piece) {
           return piece.piece().find('\n') != std::string::npos;
         });
}

std::unique_ptr<ModelInterface> BuildModel(const sentencepiece::ModelProto& proto,
                                           const std::string& name) {
  CheckSentencePieceModel(proto, name);
  std::unique_ptr<ModelInterface> model;
  try {
    model = sentencepiece::ModelFactory::Create(proto);
  } catch (const Darts::Details::Exception&) {  // the keys have been checked
    throw std::bad_alloc();
  }
  if (const auto status = model->status(); !status.ok())
    Fail(Code::kBadFile, name, " is not a sound SentencePiece model: ", status.message());
  return model;
}

std::optional<int32_t> ControlId(const ModelInterface& model, absl::string_view piece) {
  const int id = model.PieceToId(piece);
  return model.IsControl(id) ? std::optional(id) : std::nullopt;
}

bool IsT5Vocabulary(const ModelInterface& model) {
  return ControlId(model, model.pad_piece()) == 0 && ControlId(model, model.eos_piece()) == 1 &&
         model.GetPieceSize() > 2 && model.IsUnknown(2) && !ControlId(model, model.bos_piece()) &&
         std::ranges::none_of(model.model_proto().pieces(), [](const auto& piece) {
           return piece.piece().find(kSentinelPrefix) != std::string::npos;
         });
}

sentencepiece::NormalizerSpec WithoutPrefix(const sentencepiece::NormalizerSpec& original) {
  sentencepiece::NormalizerSpec spec;
  spec = original;  // its copy constructor leaks if memory runs out
  spec.set_add_dummy_prefix(false);
  return spec;
}

// It runs the library's normaliser and model itself, because the library's processor takes
// quadratic time over a run of unknown characters.
class SentencePieceTokenizer : public Tokenizer {
 public:
  SentencePieceTokenizer(sentencepiece::ModelProto proto, const std::string& name,
                         const std::vector<AddedToken>& added, const Json& config)
      : proto_(std::move(proto)),
        model_(BuildModel(proto_, name)),
        unprefixed_spec_(WithoutPrefix(proto_.normalizer_spec())),
        normalizer_(proto_.normalizer_spec(), proto_.trainer_spec()),
        unprefixed_(unprefixed_spec_, proto_.trainer_spec()),
        lines_are_independent_(LinesAreIndependent(proto_)) {
    normalizer_.SetPrefixMatcher(model_->prefix_matcher());
    unprefixed_.SetPrefixMatcher(model_->prefix_matcher());
    const bool legacy = config["legacy"].BoolOr(true);
    const int own_size = proto_.pieces_size();
    for (int id = 0; id < own_size; ++id) AddOwnPiece(id);
    if (IsT5Vocabulary(*model_)) AddSentinels(config["extra_ids"]);
    for (const AddedToken& token : added) {
      // Fine-tunes also rename the spare tokens of the vocabulary.
      if (token.id < own_size && token.content == model_->IdToPiece(token.id)) continue;
      AddToken(token);
      if (!legacy) unprefixed_after_.insert(token.id);
    }
    bos_ = ControlId(*model_, model_->bos_piece());
    adds_bos_ = bos_.has_value();
    prefixes_space_ = proto_.normalizer_spec().add_dummy_prefix();
  }

 private:
  void AddToken(const AddedToken& token) {
    added_.Add(token);
    SetPiece(token.id, {token.content, token.control});
  }

  // They follow the model's own pieces, in falling order.
  void AddSentinels(const Json& extra_ids) {
    constexpr int64_t kUsualCount = 100;
    const int64_t count = extra_ids ? extra_ids.Integer(0, 1 << 16) : kUsualCount;
    for (int64_t n = 0; n < count; ++n) {
      const auto id = static_cast<int32_t>(proto_.pieces_size() + count - 1 - n);
      AddToken({.content = Concat(kSentinelPrefix, n, ">"), .id = id, .control = false});
      unprefixed_after_.insert(id);
    }
  }

  void AddOwnPiece(int id) {
    const std::string& text = model_->IdToPiece(id);
    if (model_->IsControl(id) || model_->IsUnknown(id)) AddToken({.content = text, .id = id});
    if (model_->IsUnknown(id)) {
      unknown_ = id;
      SetPiece(id, {proto_.trainer_spec().unk_surface()});
    } else if (model_->IsByte(id)) {
      const char byte = ParseBytePiece(text).value();
      byte_ids_[static_cast<uint8_t>(byte)] = id;
      SetPiece(id, {std::string(1, byte)});
    } else if (!model_->IsControl(id)) {
      SetPiece(id, {ReplaceAll(text, kSpaceMark, " ")});
    }
  }

  void EncodeValid(std::string_view text, EncodeOptions options,
                   std::vector<int32_t>& ids) const override {
    added_.Split(text, options.parse_control, ids, [&](std::string_view stretch, bool at_start) {
      const bool continues = at_start ? options.continues : unprefixed_after_.contains(ids.back());
      // A model that drops leading spaces has only its prefix to stand for them.
      const bool loses_space = proto_.normalizer_spec().remove_extra_whitespaces() &&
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
      EncodeNormalized((continues ? unprefixed_ : normalizer_).Normalize({text.data(), length}),
                       ids);
      text.remove_prefix(length);
    }
  }

  // What the vocabulary lacks is spelled in bytes, or else is one unknown token for each run.
  void EncodeNormalized(const std::string& text, std::vector<int32_t>& ids) const {
    CheckWordLength(text);
    const size_t first = ids.size();
    for (const auto& [piece, id] : model_->Encode(text)) {
      if (id != unknown_ && !model_->IsControl(id)) {
        ids.push_back(id);
      } else if (model_->ByteFallbackEnabled()) {
        for (const uint8_t byte : piece) ids.push_back(byte_ids_[byte]);
      } else if (ids.size() == first || ids.back() != unknown_) {
        ids.push_back(unknown_);
      }
    }
  }

  sentencepiece::ModelProto proto_;
  std::unique_ptr<ModelInterface> model_;
  // The prefix is a setting of the normaliser, so encoding without it takes a second one.
  sentencepiece::NormalizerSpec unprefixed_spec_;
  Normalizer normalizer_;
  Normalizer unprefixed_;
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
  by_id.ForEachMember([&](const std::string& key, const Json& entry) {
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
      .ForEachMember([&](const std::string& content, const Json& id) {
        tokens.push_back({.content = content, .id = ParseTokenId(id)});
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
  return std::make_shared<SentencePieceTokenizer>(std::move(model), name, added,
                                                  Json::Parse("null", name));
}

}  // namespace mx
