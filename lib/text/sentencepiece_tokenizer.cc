#include "text/sentencepiece_tokenizer.h"

#include <algorithm>
#include <charconv>
#include <mutex>
#include <set>

#include <sentencepiece_model.pb.h>
#include <sentencepiece_processor.h>

#include "base/error.h"
#include "proto/quiet.h"
#include "text/added_tokens.h"
#include "text/utf8.h"

namespace mx {
namespace {

using sentencepiece::SentencePieceProcessor;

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

bool IsT5Vocabulary(const SentencePieceProcessor& processor) {
  const auto& pieces = processor.model_proto().pieces();
  return processor.pad_id() == 0 && processor.eos_id() == 1 && processor.unk_id() == 2 &&
         processor.bos_id() < 0 &&
         std::ranges::none_of(
             pieces,
             [](const auto& piece) {
               return piece.piece().find(kSentinelPrefix) != std::string::npos;
             });
}

class SentencePieceTokenizer : public Tokenizer {
 public:
  SentencePieceTokenizer(const std::string& model, const std::string& name,
                         const std::vector<AddedToken>& added, const Json& config) {
    SilenceProtobuf();
    const auto status = processor_.LoadFromSerializedProto(model);
    if (!status.ok()) {
      Fail(Code::kBadFile, name, " is cut short or is not a SentencePiece model");
    }
    // A file cut between two pieces still parses, but has lost the settings that follow them.
    if (!processor_.model_proto().has_normalizer_spec()) {
      Fail(Code::kBadFile, name, " is cut short: it has no normaliser settings");
    }
    const bool legacy = config["legacy"].BoolOr(true);
    const int own_size = processor_.GetPieceSize();
    for (int id = 0; id < own_size; ++id) AddOwnPiece(id);
    if (IsT5Vocabulary(processor_)) AddSentinels(config["extra_ids"]);
    for (const AddedToken& token : added) {
      // Fine-tunes also rename the spare tokens of the vocabulary.
      if (token.id < own_size && token.content == processor_.IdToPiece(token.id)) continue;
      AddToken(token);
      if (!legacy) unprefixed_after_.insert(token.id);
    }
    if (processor_.bos_id() >= 0) bos_ = processor_.bos_id();
    adds_bos_ = bos_.has_value();
    lines_are_independent_ = LinesAreIndependent(processor_.model_proto());
    prefixes_space_ = processor_.model_proto().normalizer_spec().add_dummy_prefix();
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
      const auto id = static_cast<int32_t>(processor_.GetPieceSize() + count - 1 - n);
      AddToken({.content = Concat(kSentinelPrefix, n, ">"), .id = id, .control = false});
      unprefixed_after_.insert(id);
    }
  }

  void AddOwnPiece(int id) {
    const std::string& text = processor_.IdToPiece(id);
    if (processor_.IsControl(id) || processor_.IsUnknown(id)) AddToken({.content = text, .id = id});
    if (processor_.IsUnknown(id)) {
      SetPiece(id, {processor_.model_proto().trainer_spec().unk_surface()});
    } else if (processor_.IsByte(id)) {
      SetPiece(id, {std::string(1, ParseBytePiece(text).value_or('?'))});
    } else if (!processor_.IsControl(id)) {
      SetPiece(id, {ReplaceAll(text, kSpaceMark, " ")});
    }
  }

  void EncodeValid(std::string_view text, EncodeOptions options,
                   std::vector<int32_t>& ids) const override {
    added_.Split(text, options.parse_control, ids, [&](std::string_view stretch, bool at_start) {
      const bool continues = at_start ? options.continues : unprefixed_after_.contains(ids.back());
      // A model that drops leading spaces has only its prefix to stand for them.
      const bool loses_space =
          processor_.model_proto().normalizer_spec().remove_extra_whitespaces() &&
          IsWhitespace(FirstCharacter(stretch).code_point);
      EncodeStretch(stretch, continues && !loses_space, ids);
    });
  }

  // sentencepiece slows down on long texts, and takes 100 bytes for each of theirs.
  void EncodeStretch(std::string_view text, bool continues, std::vector<int32_t>& ids) const {
    constexpr size_t kLongText = 16 << 10;
    constexpr size_t kPartBytes = 1 << 10;
    const bool in_parts = lines_are_independent_ && text.size() > kLongText;
    for (std::vector<int> part_ids; !text.empty(); continues = true) {
      const size_t newline = in_parts ? text.find('\n', kPartBytes) : std::string_view::npos;
      const size_t length = std::min(newline, text.size() - 1) + 1;
      Check((continues ? Unprefixed() : processor_).Encode({text.data(), length}, &part_ids));
      ids.insert(ids.end(), part_ids.begin(), part_ids.end());
      text.remove_prefix(length);
    }
  }

  // The prefix is a setting of the model, so encoding without it takes a second processor.
  const SentencePieceProcessor& Unprefixed() const {
    const std::lock_guard lock(mutex_);
    if (!unprefixed_) {
      auto model = std::make_unique<sentencepiece::ModelProto>(processor_.model_proto());
      model->mutable_normalizer_spec()->set_add_dummy_prefix(false);
      model->clear_self_test_data();
      auto processor = std::make_unique<SentencePieceProcessor>();
      Check(processor->Load(std::move(model)));
      unprefixed_ = std::move(processor);
    }
    return *unprefixed_;
  }

  static void Check(const sentencepiece::util::Status& status) {
    if (!status.ok()) Fail(Code::kInternal, "sentencepiece failed: ", status.message());
  }

  SentencePieceProcessor processor_;
  bool lines_are_independent_ = false;
  AddedTokens added_;
  std::set<int32_t> unprefixed_after_;
  mutable std::mutex mutex_;
  mutable std::unique_ptr<SentencePieceProcessor> unprefixed_;
};

}  // namespace

std::vector<AddedToken> ReadAddedTokens(const Folder& folder) {
  std::vector<AddedToken> tokens;
  const Json by_id = folder.ReadJsonIfPresent("tokenizer_config.json")["added_tokens_decoder"];
  by_id.ForEachMember([&](const std::string& key, const Json& entry) {
    int32_t id = -1;
    std::from_chars(key.data(), key.data() + key.size(), id);
    if (id < 0 || id > kMaxTokenId) entry.Reject("filed under a token id");
    tokens.push_back(AddedToken::FromJson(entry, id));
  });
  if (by_id) return tokens;

  const Json listed = folder.ReadJsonIfPresent("tokenizer.json")["added_tokens"];
  listed.ForEachItem([&](const Json& entry) {
    tokens.push_back(AddedToken::FromJson(entry, ParseTokenId(entry["id"])));
  });
  if (listed) return tokens;

  folder.ReadJsonIfPresent("added_tokens.json")
      .ForEachMember([&](const std::string& content, const Json& id) {
        tokens.push_back({.content = content, .id = ParseTokenId(id)});
      });
  return tokens;
}

std::shared_ptr<Tokenizer> OpenSentencePiece(const File& file, const Folder* folder) {
  const std::string model = file.ReadAll(kMaxSentencePieceBytes);
  if (folder == nullptr) return OpenSentencePiece(model, file.name(), {});
  return std::make_shared<SentencePieceTokenizer>(
      model, file.name(), ReadAddedTokens(*folder),
      folder->ReadJsonIfPresent("tokenizer_config.json"));
}

std::shared_ptr<Tokenizer> OpenSentencePiece(const std::string& model, const std::string& name,
                                             const std::vector<AddedToken>& added) {
  return std::make_shared<SentencePieceTokenizer>(model, name, added, Json::Parse("null", name));
}

}  // namespace mx
