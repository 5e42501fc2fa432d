#include <algorithm>
#include <format>
#include <string>
#include <vector>

#include <absl/strings/escaping.h>
#include <boost/json/value.hpp>

#include "base/error.h"
#include "text/bpe.h"
#include "text/chat_templates.h"
#include "text/gguf_vocabulary.h"
#include "text/sentencepiece_model.h"
#include "text/sentencepiece_tokenizer.h"
#include "text/text_pipeline.h"
#include "text/word_rules.h"

namespace mx {
namespace {

template <class Item>
JsonArray ListOf(const std::vector<Item>& items) {
  return JsonArray(items.begin(), items.end());
}

class VocabularyWriter {
 public:
  VocabularyWriter(int64_t size, JsonObject& metadata) : metadata_(metadata) {
    for (int64_t id = 0; id < size; ++id) texts_.push_back(std::format("[PAD{}]", id));
    types_.resize(size, static_cast<int32_t>(TokenType::kUnused));
    scores_.resize(size, -1e9F);
  }

  void AddSentencePiece(const File& file, const Folder& folder) {
    const sentencepiece::ModelProto model = ReadSentencePieceModel(file);
    Key("model") =
        model.trainer_spec().model_type() == sentencepiece::TrainerSpec::UNIGRAM ? "t5" : "llama";
    for (int32_t id = 0; id < model.pieces_size(); ++id) {
      Set(id, model.pieces(id).piece(), static_cast<TokenType>(model.pieces(id).type()));
      SetScore(id, model.pieces(id).score());
    }
    for (const AddedToken& token : ReadAddedTokens(folder)) SetAdded(token);
    const sentencepiece::NormalizerSpec& normalizer = model.normalizer_spec();
    Key("add_space_prefix") = normalizer.add_dummy_prefix();
    Key("remove_extra_whitespaces") = normalizer.remove_extra_whitespaces();
    SetCharacterMap(normalizer.precompiled_charsmap());
  }

  void AddJson(const Json& file) {
    metadata_[kWholeTokenizerKey] = file.Text();
    const TextPipeline pipeline(file["normalizer"], file["pre_tokenizer"]);
    if (!pipeline.byte_level()) Key("add_space_prefix") = pipeline.prefixes_space();
    if (file["model"]["vocab"].IsArray()) {
      AddUnigram(file);
    } else {
      AddBpe(file, pipeline.byte_level());
    }
    file["added_tokens"].ForEachItem(
        [&](const Json& entry) { SetAdded(AddedToken::FromJson(entry)); });
  }

  // Templates name these. The end that the model's config lists first moves to a later key.
  void AddRoles(const Folder& folder) {
    const Json config = folder.ReadJsonIfPresent("tokenizer_config.json");
    const Json older = folder.ReadJsonIfPresent("special_tokens_map.json");
    const auto id_of = [&](const char* role) {
      const Json token = config[role].Or(older[role]);
      const auto found = token ? std::ranges::find(texts_, TokenText(token)) : texts_.end();
      return found == texts_.end() ? JsonValue()
                                   : JsonValue(static_cast<uint32_t>(found - texts_.begin()));
    };
    if (const JsonValue pad = id_of("pad_token"); !pad.is_null()) Key("padding_token_id") = pad;
    const JsonValue eos = id_of("eos_token");
    JsonValue moved = eos;
    for (const char* key : {"eos_token_id", "eot_token_id", "eom_token_id"}) {
      if (moved.is_null()) return;
      moved.swap(Key(key));
      if (moved == eos) return;
    }
  }

  void Finish(const Tokenizer& tokenizer) {
    Key("tokens") = ListOf(texts_);
    Key("token_type") = ListOf(types_);
    if (Key("model") != "gpt2") Key("scores") = ListOf(scores_);
    Key("add_bos_token") = tokenizer.adds_bos();
    if (const auto bos = tokenizer.bos(); bos && Holds(*bos))
      Key("bos_token_id") = static_cast<uint32_t>(*bos);
  }

 private:
  JsonValue& Key(std::string_view name) {
    return metadata_[std::format("tokenizer.ggml.{}", name)];
  }
  bool Holds(int32_t id) const { return id < std::ssize(texts_); }

  void Set(int32_t id, std::string_view text, TokenType type) {
    if (!Holds(id)) return;
    texts_[id] = text;
    types_[id] = static_cast<int32_t>(type);
    if (type == TokenType::kUnknown) Key("unknown_token_id") = static_cast<uint32_t>(id);
  }

  void SetScore(int32_t id, double score) {
    if (Holds(id)) scores_[id] = std::max(scores_[id], static_cast<float>(score));
  }

  void SetAdded(const AddedToken& token) {
    const bool is_own = Holds(token.id) && texts_[token.id] == token.content;
    if (is_own && types_[token.id] != static_cast<int32_t>(TokenType::kNormal)) return;
    Set(token.id, token.content, token.control ? TokenType::kControl : TokenType::kUserDefined);
  }

  void SetCharacterMap(const std::string& map) {
    if (!map.empty()) Key("precompiled_charsmap") = JsonObject{{"bytes", map}};
  }

  void AddUnigram(const Json& file) {
    Key("model") = "t5";
    Key("remove_extra_whitespaces") = true;
    int32_t id = 0;
    file["model"]["vocab"].ForEachItem([&](const Json& entry) {
      Set(id, entry.Item(0).String(),
          file["model"]["unk_id"].NumberOr(-1) == id ? TokenType::kUnknown : TokenType::kNormal);
      SetScore(id++, entry.Item(1).Number());
    });
    const auto take_map = [&](const Json& step) {
      std::string map;
      absl::Base64Unescape(step["precompiled_charsmap"].StringOr(""), &map);
      SetCharacterMap(map);
    };
    take_map(file["normalizer"]);
    file["normalizer"]["normalizers"].ForEachItem(take_map);
  }

  void AddBpe(const Json& file, bool byte_level) {
    const Json model = file["model"];
    const std::string unknown = model["unk_token"].StringOr("");
    model["vocab"].ForEachMember([&](std::string_view text, const Json& id) {
      Set(ParseTokenId(id), text,
          byte_level             ? TokenType::kNormal
          : text == unknown      ? TokenType::kUnknown
          : ParseBytePiece(text) ? TokenType::kByte
                                 : TokenType::kNormal);
    });
    // SentencePiece merges by the score of the result, so an earlier merge is a higher score.
    std::vector<std::string> merges;
    model["merges"].ForEachItem([&](const Json& merge) {
      const auto [left, right] = ParseMerge(merge);
      merges.push_back(std::string(left).append(" ").append(right));
      const Json merged = model["vocab"][std::string(left).append(right)];
      if (merged) SetScore(ParseTokenId(merged), -static_cast<double>(merges.size()));
    });
    Key("model") = byte_level ? "gpt2" : "llama";
    if (!byte_level) return;
    Key("merges") = ListOf(merges);
    // Other readers refuse a name that they do not know, which is better than wrong ids.
    const WordRule* rule = FindWordRule(file);
    Key("pre") = rule != nullptr ? rule->name : "unnamed";
  }

  JsonObject& metadata_;
  std::vector<std::string> texts_;
  std::vector<int32_t> types_;
  std::vector<float> scores_;
};

void AddChatTemplates(const Folder& folder, JsonObject& metadata) {
  const ChatTemplates templates = ChatTemplates::Read(folder);
  if (!templates.usual.empty()) metadata[ChatTemplates::kUsualGgufKey] = templates.usual;
  if (templates.for_tools.empty()) return;
  metadata[ChatTemplates::kToolsGgufKey] = templates.for_tools;
  metadata["tokenizer.chat_templates"].emplace_array().push_back("tool_use");
}

}  // namespace

void DescribeTokenizerForGguf(const Folder& folder, int64_t size, JsonObject& metadata) {
  AddChatTemplates(folder, metadata);
  if (!Tokenizer::IsIn(folder)) {
    metadata["tokenizer.ggml.model"] = "no_vocab";
    return;
  }
  // This also checks the files.
  const std::shared_ptr<const Tokenizer> tokenizer = Tokenizer::Open(folder);
  const std::shared_ptr<const File> file = folder.Open(Tokenizer::ChooseFile(folder));
  VocabularyWriter writer(size, metadata);
  if (file->name().ends_with(".json")) {
    writer.AddJson(Json::Read(*file));
  } else {
    writer.AddSentencePiece(*file, folder);
  }
  writer.AddRoles(folder);
  writer.Finish(*tokenizer);
}

}  // namespace mx
