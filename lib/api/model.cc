#include "api/conversions.h"
#include "api/edge.h"
#include "api/handles.h"
#include "checkpoint/locate.h"

using namespace mx;
using namespace mx::api;

mx_error* mx_model_load(const char* path, const mx_model_options* options, mx_model** model) {
  return Guard([&] {
    mx_model*& out = Require(model, "model");
    out = new mx_model{std::make_shared<Model>(
        Blueprint::Read(Name(path, "path"), ToModelOptions(options), /*config_is_enough=*/false))};
  });
}

mx_error* mx_model_inspect(const char* path, const mx_model_options* options, mx_model_info* info) {
  return Guard([&] {
    const Output out(info, "info");
    const Blueprint blueprint =
        Blueprint::Read(Name(path, "path"), ToModelOptions(options), /*config_is_enough=*/true);
    out.Write(ToInfo(blueprint, blueprint.options.threads));
  });
}

mx_error* mx_model_get_info(const mx_model* model, mx_model_info* info) {
  return Guard([&] {
    const Model& loaded = *Require(model, "model").model;
    Output(info, "info").Write(ToInfo(loaded.blueprint(), loaded.threads()));
  });
}

void mx_model_free(mx_model* model) { delete model; }

mx_error* mx_tokenizer_load(const char* path, mx_tokenizer** tokenizer) {
  return Guard([&] {
    mx_tokenizer*& out = Require(tokenizer, "tokenizer");
    out = new mx_tokenizer{Tokenizer::Open(LocateModel(Name(path, "path")))};
  });
}

mx_error* mx_model_get_tokenizer(const mx_model* model, mx_tokenizer** tokenizer) {
  return Guard([&] {
    mx_tokenizer*& out = Require(tokenizer, "tokenizer");
    out = new mx_tokenizer{Require(model, "model").model->tokenizer()};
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

mx_error* mx_tokenizer_decode(const mx_tokenizer* tokenizer, const int32_t* ids, int64_t count,
                              mx_buffer** text) {
  return Guard([&] {
    mx_buffer*& out = Require(text, "text");
    out = NewBuffer(Decode(*Require(tokenizer, "tokenizer").tokenizer, Array(ids, count, "ids")));
  });
}

void mx_tokenizer_free(mx_tokenizer* tokenizer) { delete tokenizer; }
