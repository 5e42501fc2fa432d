#include "text/sentencepiece_model.h"

#include <algorithm>
#include <array>
#include <set>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "proto/lists.h"
#include "proto/wire.h"
#include "text/added_tokens.h"
#include "text/character_map.h"

namespace mx {
namespace {

using sentencepiece::ModelProto;

constexpr int64_t kMaxModelBytes = 64 << 20;
// Of all that is not a piece.
constexpr size_t kMaxSettingsBytes = 4 << 20;
// The library has room for this many matches at one place.
constexpr size_t kMaxNestedSymbols = 64;

// Two bytes of a file can parse to a hundred, so the fields are counted before they are parsed.
void CheckFieldCounts(const std::string& bytes, const std::string& name) {
  int pieces = 0;
  size_t settings_bytes = 0;
  ForEachWireField(bytes, [&](const WireField& field) {
    if (field.number == ModelProto::kPiecesFieldNumber) {
      ++pieces;
    } else {
      settings_bytes += field.bytes.size();
    }
    if (pieces - 1 <= kMaxTokenId && settings_bytes <= kMaxSettingsBytes) return;
    Fail(Code::kBadFile, "{} is past the limit of {} pieces and {} bytes of settings", name,
         kMaxTokenId + 1, kMaxSettingsBytes);
  });
}

bool MergeModel(std::string_view bytes, ModelProto& model) {
  using Spec = sentencepiece::TrainerSpec;
  // Only the trainer reads these lists.
  const auto skip_lists = [](int number, std::string_view) {
    constexpr std::array<int, 4> kLists = {
        Spec::kInputFieldNumber, Spec::kAcceptLanguageFieldNumber, Spec::kControlSymbolsFieldNumber,
        Spec::kUserDefinedSymbolsFieldNumber};
    return std::ranges::contains(kLists, number) ? std::optional(true) : std::nullopt;
  };
  return MergeFields(bytes, model, [&](int number, std::string_view part) -> std::optional<bool> {
    if (number == ModelProto::kPiecesFieldNumber)
      return AddItem(*model.mutable_pieces()).ParseFromString(part);
    if (number == ModelProto::kTrainerSpecFieldNumber)
      return MergeFields(part, *model.mutable_trainer_spec(), skip_lists);
    return std::nullopt;
  });
}

void CheckNesting(const std::set<std::string_view>& symbols, const std::string& name) {
  std::vector<std::string_view> prefixes;
  for (const std::string_view symbol : symbols) {
    while (!prefixes.empty() && !symbol.starts_with(prefixes.back())) prefixes.pop_back();
    prefixes.push_back(symbol);
    if (prefixes.size() <= kMaxNestedSymbols) continue;
    Fail(Code::kBadFile,
         "{} has more user-defined pieces that begin one another than the limit of {}", name,
         kMaxNestedSymbols);
  }
}

}  // namespace

ModelProto ReadSentencePieceModel(const File& file) {
  const std::string bytes = file.ReadAll(kMaxModelBytes);
  CheckFieldCounts(bytes, file.name());
  ModelProto model;
  // A file cut between two pieces still parses, but has lost the settings that follow them.
  if (!MergeModel(bytes, model) || !model.has_normalizer_spec())
    Fail(Code::kBadFile, "{} is cut short or is not a SentencePiece model", file.name());
  return model;
}

void CheckSentencePieceModel(const ModelProto& model, const std::string& name) {
  const bool unigram = model.trainer_spec().model_type() == sentencepiece::TrainerSpec::UNIGRAM;
  std::set<std::string_view> symbols;
  for (const ModelProto::SentencePiece& piece : model.pieces()) {
    const std::string& text = piece.piece();
    if (text.size() > kMaxPieceBytes)
      Fail(Code::kBadFile, "{} has a piece longer than the limit of {} bytes", name,
           kMaxPieceBytes);
    // The library's tries take keys as C strings.
    const std::string_view key = std::string_view(text).substr(0, text.find('\0'));
    if (unigram && key != text)
      Fail(Code::kBadFile, "{} has a unigram piece with a NUL in it", name);
    if (piece.type() == ModelProto::SentencePiece::USER_DEFINED) symbols.insert(key);
  }
  CheckNesting(symbols, name);
  const std::string& map = model.normalizer_spec().precompiled_charsmap();
  if (!map.empty() && !IsSoundCharacterMap(map))
    Fail(Code::kBadFile, "{} has a character map that is damaged, or past its limits", name);
}

}  // namespace mx
