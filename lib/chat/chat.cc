#include "chat/chat.h"

#include <format>
#include <optional>

#include "base/error.h"
#include "chat/prompt_writer.h"
#include "text/chat_templates.h"

namespace mx {
namespace chat {
namespace {

// A writer, or why there is none.
class WriterOrFault {
 public:
  explicit WriterOrFault(FunctionRef<std::shared_ptr<const PromptWriter>()> make) {
    try {
      writer_ = make();
    } catch (const Error& error) {
      // These may pass, so they are not the template's fault.
      if (error.code() == Code::kOutOfMemory || error.code() == Code::kIo) throw;
      code_ = error.code();
      fault_ = error.what();
    }
  }

  const PromptWriter& Get() const {
    if (!writer_) Fail(code_, "{}", fault_);
    return *writer_;
  }

 private:
  std::shared_ptr<const PromptWriter> writer_;
  Code code_ = Code::kInternal;
  std::string fault_;
};

class ModelChatFormat final : public ChatFormat {
 public:
  ModelChatFormat(TokenSettings settings, WriterOrFault usual, WriterOrFault for_tools)
      : settings_(std::move(settings)),
        usual_(std::move(usual)),
        for_tools_(std::move(for_tools)) {}

  std::shared_ptr<const ChatFormat> WithTemplate(std::string_view source) const override {
    const WriterOrFault writer([&] { return MakeTemplateWriter(settings_, source); });
    writer.Get();
    return std::make_shared<ModelChatFormat>(settings_, writer, writer);
  }

  ChatPrompt Render(std::string_view json) const override {
    const Request request = Request::Parse(json);
    ChatPrompt prompt = (request.UsesTools() ? for_tools_ : usual_).Get().Write(request);
    prompt.response_schema = request.response_schema;
    return prompt;
  }

 private:
  TokenSettings settings_;
  WriterOrFault usual_;
  WriterOrFault for_tools_;
};

void NameToken(TokenSettings& settings, std::string_view role, int32_t id) {
  settings.names.Set(Text(std::format("{}_token", role)),
                     Text(settings.tokenizer->piece(id).bytes));
}

std::optional<int32_t> FindPiece(const Tokenizer& tokenizer, std::string_view name) {
  for (int32_t id = 0; id < tokenizer.size(); ++id) {
    if (tokenizer.piece(id).bytes == name) return id;
  }
  return std::nullopt;
}

// Fills in what the checkpoint leaves unsaid.
void CompleteSettings(TokenSettings& settings) {
  const Tokenizer& tokenizer = *settings.tokenizer;
  if (settings.names.FindName("bos_token") == nullptr && tokenizer.bos()) {
    NameToken(settings, "bos", *tokenizer.bos());
  }
  List names = {"<|end_of_text|>", "<|endoftext|>", "<eos>", "</s>"};
  if (const Value* stated = settings.names.FindName("eos_token")) names.assign(1, *stated);
  for (const Value& name : names) {
    const std::optional<int32_t> id = FindPiece(tokenizer, name.bytes());
    if (!id) continue;
    NameToken(settings, "eos", *id);
    return settings.end_of_turn.push_back(*id);
  }
}

std::shared_ptr<const ChatFormat> OpenFormat(std::shared_ptr<const Tokenizer> tokenizer,
                                             const std::string& model,
                                             FunctionRef<ChatTemplates(TokenSettings&)> read) {
  TokenSettings settings{std::move(tokenizer)};
  ChatTemplates templates;
  const auto make = [&](const std::string& source) {
    if (auto writer = MakeMistralWriter(settings, source)) return writer;
    if (!source.empty()) return MakeTemplateWriter(settings, source);
    Fail(Code::kUnsupported,
         "{} has no chat template, so it is probably a base model; give it plain text to continue, "
         "or supply a template",
         model);
  };
  const WriterOrFault usual([&] {
    templates = read(settings);
    CompleteSettings(settings);
    return make(templates.usual);
  });
  const WriterOrFault for_tools = templates.for_tools.empty()
                                      ? usual
                                      : WriterOrFault([&] { return make(templates.for_tools); });
  return std::make_shared<ModelChatFormat>(settings, usual, for_tools);
}

void AddEnds(const Json& ids, TokenSettings& settings) {
  const auto add = [&](const Json& id) {
    const int64_t number = id.Integer(-1, INT32_MAX);
    if (number >= 0) settings.end_of_turn.push_back(static_cast<int32_t>(number));
  };
  if (ids.IsArray()) return ids.ForEachItem(add);
  if (ids) add(ids);
}

ChatTemplates ReadFolder(const Folder& folder, TokenSettings& settings) {
  const Json config = folder.ReadJsonIfPresent("tokenizer_config.json");
  const Json older = folder.ReadJsonIfPresent("special_tokens_map.json");
  for (const char* key : {"bos_token", "eos_token", "unk_token", "pad_token", "sep_token"}) {
    if (const Json token = config[key].Or(older[key])) {
      settings.names.Set(key, Text((token.IsString() ? token : token["content"]).String()));
    }
  }
  AddEnds(folder.ReadJsonIfPresent("generation_config.json")["eos_token_id"].Or(
              folder.ReadJsonIfPresent("config.json")["eos_token_id"]),
          settings);
  return ChatTemplates::Read(folder);
}

ChatTemplates ReadMetadata(const Json& metadata, TokenSettings& settings) {
  const auto id_of = [&](std::string_view role) {
    return metadata[std::format("tokenizer.ggml.{}_token_id", role)];
  };
  for (const auto& [role, key] : {std::pair{"eos", "eos"}, {"pad", "padding"}}) {
    const Json id = id_of(key);
    if (id) NameToken(settings, role, static_cast<int32_t>(id.Integer(-1, UINT32_MAX)));
  }
  for (const char* role : {"eos", "eot", "eom"}) AddEnds(id_of(role), settings);
  return {metadata[ChatTemplates::kUsualGgufKey].StringOr(""),
          metadata[ChatTemplates::kToolsGgufKey].StringOr("")};
}

}  // namespace
}  // namespace chat

std::shared_ptr<const ChatFormat> ChatFormat::Open(std::shared_ptr<const Tokenizer> tokenizer,
                                                   const Folder& folder) {
  return chat::OpenFormat(std::move(tokenizer), folder.name(), [&](chat::TokenSettings& settings) {
    return chat::ReadFolder(folder, settings);
  });
}

std::shared_ptr<const ChatFormat> ChatFormat::OpenGguf(std::shared_ptr<const Tokenizer> tokenizer,
                                                       const Json& metadata) {
  return chat::OpenFormat(
      std::move(tokenizer), metadata.Where(),
      [&](chat::TokenSettings& settings) { return chat::ReadMetadata(metadata, settings); });
}

std::shared_ptr<const ChatFormat> ChatFormat::Open(std::shared_ptr<const Tokenizer> tokenizer) {
  return chat::OpenFormat(std::move(tokenizer), "the model",
                          [](chat::TokenSettings&) { return ChatTemplates(); });
}

}  // namespace mx
