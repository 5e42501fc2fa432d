// Faults while each kind of file is read. The files are the fuzzers' seeds.
#include <gtest/gtest.h>

#include "api/edge.h"
#include "checkpoint/torch_archive.h"
#include "faults/sweep.h"
#include "fuzz/packed_files.h"

namespace mx::test {
namespace {

constexpr std::initializer_list<Fault> kReadingFaults = {Fault::kAllocation, Fault::kFile};

std::string Seed(const std::string& name) { return MX_FUZZ_CORPUS "/" + name; }

void SweepModel(const std::string& path, const char* adapter = nullptr) {
  mx_model_options options = MX_INIT(mx_model_options);
  options.threads = 1;
  options.adapter = adapter;
  const auto script = [&](Trial& trial) {
    const std::array ids = {0, 1};
    float logprob = 0;
    trial.Begin();
    const auto model = trial.Open(mx_model_free, mx_model_load, path.c_str(), &options);
    const auto session = trial.Open(mx_session_free, mx_session_create, model.get(), nullptr);
    trial.Call(mx_session_append_ids, session.get(), ids.data(), std::ssize(ids));
    trial.Call(mx_session_score, session.get(), ids.data(), 1, &logprob);
    trial.End();
    trial.Record(&logprob, sizeof logprob);
  };
  Sweep(script, kReadingFaults);
}

TEST(FaultsInFormats, OfTokenizers) {
  for (const std::string name :
       {"sentencepiece-bpe", "sentencepiece-unigram", "byte-level", "unigram"}) {
    SCOPED_TRACE(name);
    const TempFolder folder;
    fuzz::UnpackFiles(ReadFile(Seed("tokenizer/" + name), INT32_MAX), folder);
    const auto script = [&](Trial& trial) {
      trial.Begin();
      const auto tokenizer =
          trial.Open(mx_tokenizer_free, mx_tokenizer_load, folder.path().c_str());
      trial.RecordBuffer(mx_tokenizer_encode, tokenizer.get(), "the  cat's e\u0301 <tag> 12", -1,
                         0);
      trial.End();
    };
    Sweep(script, kReadingFaults);
  }
}

TEST(FaultsInFormats, OfModels) {
  for (const std::string name : {"mixtral-awq", "mixtral-shards-and-adapter"}) {
    SCOPED_TRACE(name);
    const TempFolder folder;
    fuzz::UnpackFiles(ReadFile(Seed("folder/" + name), INT32_MAX), folder);
    SweepModel(folder.path(), name.ends_with("adapter") ? folder.path().c_str() : nullptr);
  }
  SweepModel(Seed("gguf/mixtral-sentencepiece.gguf"));
}

TEST(FaultsInFormats, OfMapsAndProfiles) {
  const auto script = [&](Trial& trial) {
    const std::array paths = {Seed("stored/map.pb"), Seed("stored/map.json"),
                              Seed("stored/profile.pb"), Seed("stored/profile.json")};
    trial.Begin();
    for (const std::string& path : std::span(paths).first(2)) {
      const auto map = trial.Open(mx_expert_map_free, mx_expert_map_read, path.c_str());
      for (int32_t layer = 0; layer < 3; ++layer) {
        trial.Call(mx_expert_map_place, map.get(), &layer, 1, nullptr, 0,
                   "cpu:0,cpu:1,a_device_with_a_long_name:0");
      }
      trial.RecordBuffer(mx_expert_map_serialize, map.get(), MX_FORMAT_BINARY);
    }
    for (const std::string& path : std::span(paths).last(2)) {
      const auto profile = trial.Open(mx_profile_free, mx_profile_read, path.c_str());
      trial.RecordBuffer(mx_profile_serialize, profile.get(), MX_FORMAT_JSON);
    }
    trial.End();
  };
  Sweep(script, kReadingFaults);
}

TEST(FaultsInFormats, OfPytorchArchives) {
  const Path path = Seed("torch/views.bin");
  const auto script = [&](Trial& trial) {
    size_t tensors = 0;
    trial.Begin();
    trial.Call([&] {
      return api::Guard([&] { tensors = ReadTorchArchive(std::make_shared<File>(path)).size(); });
    });
    trial.End();
    trial.Record(&tensors, sizeof tensors);
  };
  Sweep(script, kReadingFaults);
}

}  // namespace
}  // namespace mx::test
