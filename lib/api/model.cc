#include "api/conversions.h"
#include "api/edge.h"
#include "api/handles.h"
#include "base/zip_folder.h"
#include "checkpoint/locate.h"
#include "model/dialects.h"
#include "runtime/quantizer.h"

using namespace mx;
using namespace mx::api;

namespace {

mx_model* NewModel(const Checkpoint& checkpoint, const mx_model_options* options) {
  return new mx_model{std::make_shared<Model>(
      Blueprint::Read(checkpoint, ToModelOptions(options), /*config_is_enough=*/false))};
}

// A folder may hold a tokenizer and no model.
mx_tokenizer OpenTokenizer(std::string_view name) {
  Path path = LocateModel(name);
  if (IsFolder(path)) {
    const std::shared_ptr<const Folder> folder = OpenDiskFolder(path);
    if (Tokenizer::IsIn(*folder) || OnlyGgufIn(path).empty()) {
      const auto tokenizer = Tokenizer::Open(*folder);
      return {tokenizer, tokenizer->size(), ChatFormat::Open(tokenizer, *folder)};
    }
    path = OnlyGgufIn(path);
  }
  const auto file = std::make_shared<File>(path);
  if (file->StartsWith(kGgufMagic) || StartsLikeZip(*file)) {
    const Checkpoint checkpoint = OpenCheckpoint(file);
    const auto tokenizer = TokenizerOf(checkpoint);
    return {tokenizer, tokenizer->size(), ChatFormatOf(checkpoint, tokenizer)};
  }
  const auto tokenizer = Tokenizer::Open(*file);
  return {tokenizer, tokenizer->size(), ChatFormat::Open(tokenizer)};
}

}  // namespace

mx_error* mx_model_load(const char* path, const mx_model_options* options, mx_model** model) {
  return Guard([&] {
    mx_model*& out = Require(model, "model");
    out = NewModel(OpenCheckpoint(Name(path, "path")), options);
  });
}

mx_error* mx_model_load_descriptor(int32_t descriptor, int64_t offset, int64_t length,
                                   const mx_model_options* options, mx_model** model) {
  return Guard([&] {
    mx_model*& out = Require(model, "model");
    const File whole(descriptor);
    out = NewModel(OpenCheckpoint(std::make_shared<File>(whole, offset, length, whole.name())),
                   options);
  });
}

mx_error* mx_model_inspect(const char* path, const mx_model_options* options, mx_model_info* info) {
  return Guard([&] {
    const Output out(info, "info");
    const Blueprint blueprint = Blueprint::Read(OpenCheckpoint(Name(path, "path")),
                                                ToModelOptions(options), /*config_is_enough=*/true);
    out.Write(ToInfo(blueprint, blueprint.options.threads));
  });
}

mx_error* mx_model_get_info(const mx_model* model, mx_model_info* info) {
  return Guard([&] {
    const Model& loaded = *Require(model, "model").model;
    Output(info, "info").Write(ToInfo(loaded.blueprint(), loaded.threads()));
  });
}

mx_error* mx_model_get_usage(const mx_model* model, mx_model_usage* usage) {
  return Guard([&] {
    Model& loaded = *Require(model, "model").model;
    KvStore& kv = loaded.kv();
    Output(usage, "usage")
        .Write({.struct_size = sizeof(mx_model_usage),
                .sessions = loaded.open_sessions,
                .kv_bytes = kv.bytes(),
                .prefix_cache_bytes = kv.prefixes().size() * kv.layout().page_bytes});
  });
}

mx_error* mx_model_wait_for_ranks(mx_model* model) {
  return Guard([&] {
    const std::shared_ptr<Model> held = Require(model, "model").model;
    held->WaitForRanks();
  });
}

void mx_model_free(mx_model* model) { FreeAtHome(model); }

mx_error* mx_quantize(const char* path, const char* output_path,
                      const mx_quantize_options* options) {
  return Guard([&] {
    const mx_quantize_options given = ReadStruct(options, "mx_quantize_options");
    const Path output = Name(output_path, "output_path");
    mx_model_options as_load = MX_INIT(mx_model_options);
    as_load.threads =
        static_cast<int32_t>(std::clamp<int64_t>(given.threads, INT32_MIN, INT32_MAX));
    as_load.progress = given.progress;
    as_load.progress_user_data = given.progress_user_data;
    Quantize(OpenCheckpoint(Name(path, "path")), given.type != nullptr ? given.type : "Q4_K_M",
             ToModelOptions(&as_load), output);
  });
}

mx_error* mx_tokenizer_load(const char* path, mx_tokenizer** tokenizer) {
  return Guard([&] {
    mx_tokenizer*& out = Require(tokenizer, "tokenizer");
    out = new mx_tokenizer(OpenTokenizer(Name(path, "path")));
  });
}

mx_error* mx_model_get_tokenizer(const mx_model* model, mx_tokenizer** tokenizer) {
  return Guard([&] {
    mx_tokenizer*& out = Require(tokenizer, "tokenizer");
    const Model& loaded = *Require(model, "model").model;
    out = new mx_tokenizer{loaded.tokenizer(),
                           std::max(loaded.tokenizer()->size(), loaded.spec().vocabulary),
                           loaded.chat_format()};
  });
}

mx_error* mx_tokenizer_encode(const mx_tokenizer* tokenizer, const char* text, int64_t length,
                              uint32_t flags, mx_buffer** ids) {
  return Guard([&] {
    mx_buffer*& out = Require(ids, "ids");
    const TextOptions options = ToTextOptions(flags);
    const std::vector<int32_t> encoded =
        Require(tokenizer, "tokenizer")
            .tokenizer->Encode(Text(text, length, "text"),
                               {.add_bos = options.add_bos.value_or(false),
                                .parse_control = options.parse_control});
    out = NewBuffer(std::as_bytes(std::span(encoded)));
  });
}

mx_error* mx_tokenizer_encode_chat(const mx_tokenizer* tokenizer, const char* text, int64_t length,
                                   mx_buffer** ids) {
  return Guard([&] {
    mx_buffer*& out = Require(ids, "ids");
    const ChatPrompt prompt =
        Require(tokenizer, "tokenizer").chat_format->Render(Text(text, length, "text"));
    out = NewBuffer(std::as_bytes(std::span(prompt.ids)));
  });
}

mx_error* mx_tokenizer_decode(const mx_tokenizer* tokenizer, const int32_t* ids, int64_t count,
                              mx_buffer** text) {
  return Guard([&] {
    mx_buffer*& out = Require(text, "text");
    const mx_tokenizer& handle = Require(tokenizer, "tokenizer");
    const std::span<const int32_t> given = Array(ids, count, "ids");
    for (const int32_t id : given) CheckIndex(id, handle.id_count, "token id");
    out = NewBuffer(Decode(*handle.tokenizer, given));
  });
}

void mx_tokenizer_free(mx_tokenizer* tokenizer) { delete tokenizer; }
