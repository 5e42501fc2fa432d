#include <sys/resource.h>
#include <unistd.h>

#include <ctime>
#include <filesystem>
#include <fstream>

#include "support/harness.h"
#include "support/zip_bytes.h"

namespace mx::test {
namespace {

using nlohmann::json;

std::string Times(std::string_view unit, size_t count) {
  std::string text(unit);
  while (text.size() < unit.size() * count) text += text;
  text.resize(unit.size() * count);
  return text;
}

// `"0":value,"1":value`, where each "#" in the value is that number too.
std::string NumberedMembers(int count, const std::string& value) {
  const size_t mark = value.find('#');
  std::string text;
  for (int i = 0; i < count; ++i) {
    const std::string number = std::to_string(i);
    text.append(i > 0 ? ",\"" : "\"").append(number).append("\":").append(value, 0, mark);
    if (mark != std::string::npos) text.append(number).append(value, mark + 1);
  }
  return text;
}

// Lets the process take only so much more address space. Sanitizers reserve far too much for that.
class AddressSpaceCap {
 public:
  explicit AddressSpaceCap([[maybe_unused]] rlim_t bytes) {
    getrlimit(RLIMIT_AS, &usual_);
#ifndef MX_SANITIZED
    rlim_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    const rlimit capped = {pages * sysconf(_SC_PAGESIZE) + bytes, usual_.rlim_max};
    setrlimit(RLIMIT_AS, &capped);
#endif
  }
  AddressSpaceCap(const AddressSpaceCap&) = delete;
  AddressSpaceCap& operator=(const AddressSpaceCap&) = delete;
  ~AddressSpaceCap() { setrlimit(RLIMIT_AS, &usual_); }

 private:
  rlimit usual_{};
};

class FileLimits : public testing::Test {
 protected:
  void SetUp() override { model_.Save(folder_); }

  // The processor time goes into the test's report.
  void ExpectRefused(const std::string& part, const std::string& path = {}) {
    mx_model_options options = MX_INIT(mx_model_options);
    options.threads = 1;
    const std::string adapter = folder_.path();
    if (std::filesystem::exists(folder_ / "adapter_config.json")) options.adapter = adapter.c_str();
    const std::clock_t start = std::clock();
    {
      const AddressSpaceCap cap(384 << 20);
      EXPECT_TRUE(Fails([&] { Model(path.empty() ? folder_.path() : path, options); },
                        MX_ERROR_BAD_FILE, {part}))
          << part;
    }
    RecordProperty("ms_" + std::to_string(refusals_++),
                   static_cast<int>((std::clock() - start) * 1000 / CLOCKS_PER_SEC));
  }

  void ExpectFileRefused(std::string_view name, std::string_view contents,
                         const std::string& part) {
    folder_.Write(name, contents);
    ExpectRefused(part);
  }

  // The file is a hole after `start`.
  void ExpectSizeRefused(std::string_view name, std::string_view start, int64_t size,
                         const std::string& part) {
    const std::string path = folder_.Write(name, start);
    std::filesystem::resize_file(path, size);
    ExpectRefused(part, name.ends_with(".gguf") ? path : "");
  }

  void ExpectTokenizerRefused(const json& change, const std::string& part) {
    json file = TinyTokenizer();
    file.update(change);
    ExpectFileRefused("tokenizer.json", file.dump(), part);
  }

  TinyMixtral model_{json{{"num_hidden_layers", 1}, {"num_local_experts", 2}}};
  TempFolder folder_;
  int refusals_ = 0;
};

TEST_F(FileLimits, OfJson) {
  ExpectSizeRefused("config.json", "{", (128 << 20) + 1, "limit");
  ExpectFileRefused("config.json", Times("[", 1 << 20), "limit");
  ExpectFileRefused("config.json", "[" + Times("{},", 1 << 23) + "0]", "limit");
}

TEST_F(FileLimits, OfAConfig) {
  const auto expect_refused = [&](json config, const char* key, const json& change) {
    config.update(change);
    ExpectFileRefused("config.json", config.dump(), key + std::string(" must be a whole number"));
  };
  for (const auto& [key, limit] : {std::pair("num_hidden_layers", 1024),
                                   {"num_attention_heads", 1024},
                                   {"head_dim", 1024},
                                   {"hidden_size", 1 << 18},
                                   {"intermediate_size", 1 << 18},
                                   {"num_local_experts", 4096},
                                   {"vocab_size", 1 << 22},
                                   {"max_position_embeddings", 1 << 24}}) {
    expect_refused(model_.config, key, {{key, limit + 1}});
  }
  expect_refused(model_.config, "num_local_experts",
                 {{"num_hidden_layers", 1024}, {"num_local_experts", 129}});
  expect_refused(
      model_.config, "num_attention_heads",
      {{"model_type", "deepseek_v3"}, {"num_hidden_layers", 1024}, {"num_attention_heads", 129}});
  expect_refused({{"model_type", "t5"}}, "relative_attention_max_distance",
                 {{"num_heads", 1024}, {"relative_attention_max_distance", 1025}});
}

TEST_F(FileLimits, OfSafetensors) {
  const json entry = {{"dtype", "F32"}, {"shape", std::vector(9, 1)}, {"data_offsets", {0, 4}}};
  ExpectFileRefused("model.safetensors", SafetensorsBytes({{"a", entry}}, "1234"),
                    "more dimensions in a tensor than the limit");
  ExpectSizeRefused("model.safetensors", LittleEndian(uint64_t{100'000'001}), 1 << 27, "limit");

  std::filesystem::remove(folder_ / "model.safetensors");
  const auto index = [](int count, const char* file) {
    return R"({"weight_map":{)" + NumberedMembers(count, file) + "}}";
  };
  ExpectFileRefused("model.safetensors.index.json", index(10'000, R"("#")"),
                    "more files than the limit");
  ExpectFileRefused("model.safetensors.index.json",
                    R"({"weight_map":{)" + Times(R"("a":"b",)", 1 << 20),
                    "more tensors than the limit");
  const std::string header = "{" + Times(R"("a":{},)", 1 << 20);
  ExpectFileRefused("model.safetensors", LittleEndian(uint64_t{header.size()}) + header,
                    "more tensors than the limit");
}

TEST_F(FileLimits, OfGguf) {
  const auto header = [](uint64_t tensors, uint64_t keys) {
    return "GGUF" + LittleEndian(uint32_t{3}, tensors, keys);
  };
  const std::string key = header(0, 1) + LittleEndian(uint64_t{1}, 'k');
  constexpr uint32_t kString = 8;
  constexpr uint32_t kList = 9;
  for (const auto& [start, part] :
       {std::pair(header((1 << 20) + 1, 0), "more tensors than the limit"),
        {header(0, (1 << 16) + 1), "more keys than the limit"},
        {key + LittleEndian(kList, kString, uint64_t{(1 << 22) + 1}),
         "more list items than the limit"},
        {key + LittleEndian(kString, uint64_t{128 << 20}), "header of more than the limit"}}) {
    ExpectSizeRefused("model.gguf", start, 1 << 28, part);
  }
}

TEST_F(FileLimits, OfAPickle) {
  std::filesystem::remove(folder_ / "model.safetensors");
  const auto expect_refused = [&](const std::string& pickle, const char* part) {
    ExpectFileRefused("pytorch_model.bin", ZipBytes({{"a/data.pkl", pickle}}), part);
  };
  expect_refused(")r\xFF\xFF\xFF\xFF.", "out of order");
#ifndef MX_SANITIZED  // too slow there
  expect_refused(Times("(", (1 << 23) + 1), "more operations than the limit");
  expect_refused(")" + Times("\x85", 1 << 21), "more objects than the limit");
#endif
}

TEST_F(FileLimits, OfTokenizerJson) {
  const auto replace = [](const std::string& pattern, const std::string& content) {
    return json{{"type", "Replace"}, {"pattern", {{"Regex", pattern}}}, {"content", content}};
  };
  const auto sequence = [](int count, const json& step) {
    return json{{"normalizer", {{"type", "Sequence"}, {"normalizers", std::vector(count, step)}}}};
  };
  ExpectTokenizerRefused(sequence(33, replace("a", "b")), "limit of 32 steps");
  ExpectTokenizerRefused(sequence(1, replace("a", Times("b", 65))), "limit of 64 bytes");
  ExpectTokenizerRefused(sequence(1, replace(Times("a", 16385), "")), "limit of 16384 bytes");

  const auto added = [](int id, const std::string& content) {
    return json::array({{{"id", id}, {"content", content}, {"normalized", true}}});
  };
  ExpectTokenizerRefused({{"added_tokens", added(1 << 22, "a")}}, "from 0 to 4194303");
  ExpectTokenizerRefused({{"added_tokens", added(3, Times("a", 1025))}}, "limit of 1024 bytes");
  json explosive = sequence(32, replace("a", Times("a", 64)));
  explosive["added_tokens"] = added(3, "a");
  ExpectTokenizerRefused(explosive, "limit of 32 times");
  const json pieces = json::array({json::array({Times("a", 257), 0})});
  ExpectTokenizerRefused({{"model", {{"unk_id", 0}, {"vocab", pieces}}}}, "limit of 256 bytes");
}

TEST_F(FileLimits, OfSentencePiece) {
  using namespace std::string_view_literals;
  ExpectSizeRefused("tokenizer.model", "", (64 << 20) + 1, "limit");
  ExpectFileRefused("tokenizer.model", Times("\n\0"sv, (1 << 22) + 1), "limit of 4194304 pieces");
  ExpectFileRefused("tokenizer.model", Times("\x22\2\n\0"sv, (1 << 20) + 1), "bytes of settings");
}

TEST_F(FileLimits, OfAnAdapter) {
  folder_.Write("adapter_model.safetensors", SafetensorsBytes(json::object(), ""));
  ExpectFileRefused("adapter_config.json",
                    R"({"peft_type":"LORA","alpha_pattern":{)" + NumberedMembers(1025, "1") + "}}",
                    "more patterns in alpha_pattern than the limit");
}

}  // namespace
}  // namespace mx::test
