// A model's files: a folder, a GGUF file, a PyTorch archive and a tokenizer.
#include <algorithm>
#include <array>
#include <memory>
#include <string>
#include <vector>

#include <mx/mx.h>

#include <boost/json/value.hpp>

#include "checkpoint/gguf.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/torch_archive.h"
#include "fuzz/packed_files.h"
#include "fuzz/target.h"
#include "support/checkpoints.h"
#include "support/zip_bytes.h"
#include "text/gguf_vocabulary.h"
#include "text/text_stream.h"
#include "text/utf8.h"

namespace mx::fuzz {
namespace {

void StepOnce(mx_model* model) {
  mx_session* session = nullptr;
  if (!Succeeds(mx_session_create(model, nullptr, &session))) return;
  const std::array<int32_t, 3> ids = {0, 1, 0};
  mx_token token = MX_INIT(mx_token);
  mx_model_info info = MX_INIT(mx_model_info);
  Require(Succeeds(mx_model_get_info(model, &info)), "a loaded model describes itself");
  if (Succeeds(mx_session_append_ids(session, ids.data(), ids.size())) &&
      Succeeds(mx_session_step(session, &token))) {
    Require(token.id >= 0 && token.id < info.vocabulary_size, "the token is in the vocabulary");
  }
  mx_session_free(session);
}

// A file named "random" asks for random weights, so that every size in a config is free to change.
void LoadStepAndConvert(const std::string& path, const test::TempFolder& folder) {
  const std::string adapter = folder.path();
  mx_model_options options = MX_INIT(mx_model_options);
  options.threads = 1;
  options.max_batch_tokens = 2;
  options.memory_limit = 8 << 20;
  options.devices = "cpu:0=4M";
  options.random_weights = Exists(folder / "random");
  if (Exists(folder / "adapter_config.json")) options.adapter = adapter.c_str();
  if (Exists(folder / "q4")) options.weights = MX_WEIGHTS_Q4;
  mx_model* model = nullptr;
  if (!Succeeds(mx_model_load(path.c_str(), &options, &model))) return;
  StepOnce(model);
  mx_model_free(model);

  mx_quantize_options conversion = MX_INIT(mx_quantize_options);
  conversion.threads = 1;
  Succeeds(mx_quantize(path.c_str(), (folder / "Converted.gguf").c_str(), &conversion));
}

void EncodeAndDecode(const Tokenizer& tokenizer, std::string_view more_text) {
  constexpr std::string_view kUsualText =
      " The cat's  12 hats\r\n<s>[INST]<extra_id_0>. <tag> \uFB01e\u0301 \u6F22\U0001F999 ";
  for (const std::string_view text : {kUsualText, more_text}) {
    for (const bool flag : {false, true}) {
      const std::vector<int32_t> ids = tokenizer.Encode(
          text, {.add_bos = flag && tokenizer.bos(), .parse_control = flag, .continues = flag});
      Require(
          std::ranges::all_of(ids, [&](int32_t id) { return id >= 0 && id < tokenizer.size(); }),
          "every id is in the vocabulary");
      const std::string decoded = Decode(tokenizer, ids);
      std::string rest = decoded;
      std::string repaired;
      DrainUtf8(rest, repaired, /*flush=*/true);
      Require(repaired == decoded, "decoded text is UTF-8");
    }
  }
}

}  // namespace

MX_FUZZ_TARGET(folder, bytes) {
  const test::TempFolder folder;
  UnpackFiles(bytes, folder);
  LoadStepAndConvert(folder.path(), folder);
}

MX_FUZZ_TARGET(gguf, bytes) {
  const test::TempFolder folder;
  const std::string path = folder.Write("model.gguf", bytes);
  LoadStepAndConvert(path, folder);
  EncodeAndDecode(*Tokenizer::OpenGguf(ReadGguf(std::make_shared<File>(path)).metadata), "a b");
}

// Anything but an archive is taken as the pickle of one.
MX_FUZZ_TARGET(torch, bytes) {
  const test::TempFolder folder;
  const std::string archive = bytes.starts_with("PK")
                                  ? std::string(bytes)
                                  : test::ZipBytes({{"a/data.pkl", std::string(bytes)},
                                                    {"a/data/0", std::string(96, '0')},
                                                    {"a/data/1", std::string(1024, '1')}});
  for (const auto& [name, tensor] :
       ReadTorchArchive(std::make_shared<File>(folder.Write("model.bin", archive)))) {
    if (ValueBytes(tensor.type_name) == 0 || std::ranges::count(tensor.shape, 0) > 0) continue;
    const int64_t size = CountValues(tensor.shape) * ValueBytes(tensor.type_name);
    const auto* storage = dynamic_cast<const File*>(tensor.bytes.get());
    Require(tensor.offset + size <= (storage != nullptr ? storage->size() : std::ssize(archive)),
            "a tensor is no larger than its storage");
    std::vector<std::byte> values(size);
    tensor.bytes->ReadAt(tensor.offset, values);
  }
}

// What comes before the first file is a text to encode.
MX_FUZZ_TARGET(tokenizer, bytes) {
  const test::TempFolder folder;
  UnpackFiles(bytes, folder);
  const std::shared_ptr<const Folder> files = OpenDiskFolder(folder.path());
  const std::shared_ptr<const Tokenizer> tokenizer = Tokenizer::Open(*files);
  JsonObject metadata;
  DescribeTokenizerForGguf(*files, std::min<int64_t>(tokenizer->size(), 400), metadata);
  EncodeAndDecode(*tokenizer, bytes.substr(0, std::min<size_t>(bytes.find("\n@@ "), 200)));
}

}  // namespace mx::fuzz
