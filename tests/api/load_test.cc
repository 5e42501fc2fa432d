#include <malloc.h>

#include <chrono>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <thread>

#include "support/harness.h"

namespace mx::test {
namespace {

using nlohmann::json;

class Loading : public testing::Test {
 protected:
  testing::AssertionResult Refused(mx_code code, const std::vector<std::string>& parts) {
    return Fails([&] { Load(folder_); }, code, parts);
  }
  testing::AssertionResult RefusedConfig(const json& change, mx_code code,
                                         const std::string& part) {
    json config = model_.config;
    config.update(change);
    folder_.Write("config.json", config.dump());
    return Refused(code, {part});
  }
  void ExpectUsualResult(const Model& model) {
    EXPECT_EQ(Generate(model, RandomIds(9, 1), 2),
              Generate(Load(TinyFolder()), RandomIds(9, 1), 2));
  }

  TinyMixtral model_;
  TempFolder folder_;
};

TEST_F(Loading, ShardsGiveTheSameModel) {
  model_.Save(folder_, 3);
  ExpectUsualResult(Load(folder_));
}

TEST_F(Loading, NamesAMissingShard) {
  model_.Save(folder_, 3);
  std::filesystem::remove(folder_ / "model-1.safetensors");
  EXPECT_TRUE(Refused(MX_ERROR_NOT_FOUND, {"model-1.safetensors"}));
}

TEST_F(Loading, AShardIndexCannotLeaveItsFolder) {
  model_.Save(folder_, 2);
  json index = json::parse(folder_.Read("model.safetensors.index.json"));
  index["weight_map"]["lm_head.weight"] = TinyFolder() / "model.safetensors";
  folder_.Write("model.safetensors.index.json", index.dump());
  EXPECT_TRUE(Refused(MX_ERROR_BAD_FILE, {"lm_head.weight", "same folder"}));
}

TEST_F(Loading, NamesAFileCutAnywhere) {
  model_.Save(folder_);
  for (const char* name : {"model.safetensors", "config.json", "tokenizer.json"}) {
    const std::string whole = folder_.Read(name);
    for (const size_t size :
         {size_t{0}, size_t{5}, size_t{100}, whole.size() / 2, whole.size() - 1}) {
      folder_.Write(name, whole.substr(0, size));
      EXPECT_TRUE(Refused(MX_ERROR_BAD_FILE, {name})) << size;
    }
    folder_.Write(name, whole);
  }
}

TEST_F(Loading, NamesAGitLfsPointer) {
  for (const char* name : {"model.safetensors", "tokenizer.model"}) {
    model_.Save(folder_);
    folder_.Write(name, "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n");
    EXPECT_TRUE(Refused(MX_ERROR_BAD_FILE, {name, "Git LFS"}));
  }
}

TEST_F(Loading, RefusesMalformedHeaders) {
  model_.Save(folder_);
  const auto entry = [](const json& shape, int begin, int end) {
    return json{{"dtype", "F32"}, {"shape", shape}, {"data_offsets", {begin, end}}};
  };
  const std::vector<std::pair<json, std::string>> cases = {
      {{{"a", entry({2}, 0, 8)}, {"b", entry({1}, 4, 8)}}, "overlaps"},
      {{{"a", entry({1}, 4, 8)}}, "gap"},
      {{{"a", entry({1}, 0, 4)}}, "stray"},
      {{{"a", entry({3}, 0, 8)}}, "shape needs 12"},
      {{{"a", entry({-2}, 0, 8)}}, "a.shape[0]"},
      {{{"a", entry({1LL << 40, 1LL << 40}, 0, 8)}}, "overflows"},
      {{{"a", entry({0}, 8, 0)}}, "data_offsets[1]"},
      {json::array({1}), "an object"}};
  for (const auto& [header, part] : cases) {
    folder_.Write("model.safetensors", SafetensorsBytes(header, "12345678"));
    EXPECT_TRUE(Refused(MX_ERROR_BAD_FILE, {part})) << header;
  }
}

TEST_F(Loading, NamesAMissingExpertTensor) {
  const std::string name = "model.layers.1.block_sparse_moe.experts.5.w3.weight";
  model_.tensors.erase(name);
  model_.Save(folder_);
  EXPECT_TRUE(Refused(MX_ERROR_BAD_FILE, {name}));
}

TEST_F(Loading, NamesAnUnexpectedTensorAsPlainText) {
  model_.tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = {{1}, {1}};
  model_.Save(folder_);
  ExpectUsualResult(Load(folder_));
  model_.tensors[std::string("q_proj.bias\x1b[2J\n") + '\0' + "x"] = {{1}, {1}};
  model_.Save(folder_);
  EXPECT_TRUE(Refused(MX_ERROR_UNSUPPORTED, {R"(q_proj.bias\x1b[2J\x0a\x00x)"}));
}

TEST_F(Loading, RefusesConfigsThatDisagreeWithTheTensors) {
  model_.Save(folder_);
  EXPECT_TRUE(
      RefusedConfig({{"intermediate_size", 84}}, MX_ERROR_BAD_FILE,
                    "experts.0.w1.weight has shape [83, 70], but the config calls for [84"));
  EXPECT_TRUE(RefusedConfig({{"num_hidden_layers", 1}}, MX_ERROR_UNSUPPORTED, "model.layers.1."));
  EXPECT_TRUE(
      RefusedConfig({{"num_experts_per_tok", 9}}, MX_ERROR_BAD_FILE, "num_experts_per_tok"));
  EXPECT_TRUE(RefusedConfig({{"hidden_size", "70"}}, MX_ERROR_BAD_FILE, "hidden_size"));
  EXPECT_TRUE(RefusedConfig({{"num_key_value_heads", 4}}, MX_ERROR_BAD_FILE, "multiple of 4"));
  EXPECT_TRUE(RefusedConfig({{"sliding_window", 0}}, MX_ERROR_BAD_FILE, "sliding_window"));
}

TEST_F(Loading, NeverGuessesAtMaths) {
  model_.Save(folder_);
  const std::vector<std::pair<json, std::string>> cases = {
      {{{"model_type", "mamba"}}, "mamba"},
      {{{"rope_scaling", {{"type", "dynamic"}}}}, "dynamic"},
      {{{"rope_parameters", {{"rope_type", "longrope"}}}}, "longrope"},
      {{{"partial_rotary_factor", 0.5}}, "partial_rotary_factor"},
      {{{"hidden_act", "gelu"}}, "gelu"},
      {{{"attention_bias", true}}, "attention_bias"},
      {{{"layer_types", {"full_attention", "sliding_attention"}}}, "layer_types[1]"},
      {{{"quantization_config", {{"quant_method", "hqq"}}}}, "hqq"}};
  for (const auto& [change, part] : cases) {
    EXPECT_TRUE(RefusedConfig(change, MX_ERROR_UNSUPPORTED, part));
  }
}

TEST_F(Loading, RefusesRopeSettingsThatGiveNoNumbers) {
  model_.Save(folder_);
  const json yarn = {{"type", "yarn"}, {"factor", 4}, {"attention_factor", 1e29}};
  EXPECT_TRUE(RefusedConfig({{"rope_scaling", yarn}}, MX_ERROR_BAD_FILE, "finite"));
}

TEST_F(Loading, FindsAHubNameInTheCache) {
  folder_.Write("hub/models--org--tiny/refs/main", "abc123");
  const std::filesystem::path snapshot = folder_ / "hub/models--org--tiny/snapshots/abc123";
  std::filesystem::create_directories(snapshot);
  for (const char* name : {"config.json", "model.safetensors"}) {
    std::filesystem::create_symlink(TinyFolder() / name, snapshot / name);
  }
  setenv("HF_HUB_CACHE", (folder_ / "hub").c_str(), 1);
  ExpectUsualResult(Model("org/tiny"));
  ExpectUsualResult(Model("org/tiny@abc123"));
  EXPECT_TRUE(Fails([] { Model("org/other"); }, MX_ERROR_NOT_FOUND, {"hf download org/other"}));
  unsetenv("HF_HUB_CACHE");
}

TEST_F(Loading, ProgressReachesItsTotalAndCanCancelAnywhere) {
  std::vector<int64_t> reports;
  int64_t total = 0;
  const Model model = Load(TinyFolder(), {}, [&](int64_t done, int64_t all) {
    reports.push_back(done);
    total = all;
    return true;
  });
  EXPECT_TRUE(std::ranges::is_sorted(reports));
  EXPECT_EQ(reports.back(), total);
  EXPECT_EQ(total, model.Info().stored_bytes);
  for (const int64_t stop_at : reports) {
    const auto until = [&](int64_t done, int64_t) { return done < stop_at; };
    EXPECT_TRUE(Fails([&] { Load(TinyFolder(), {}, until); }, MX_ERROR_CANCELLED));
  }
}

TEST_F(Loading, AFileCutWhileLoadingIsAnError) {
  model_.Save(folder_);
  const auto cut = [&](int64_t, int64_t) {
    std::filesystem::resize_file(folder_ / "model.safetensors", 1000);
    return true;
  };
  EXPECT_TRUE(Fails([&] { Load(folder_, {}, cut); }, MX_ERROR_IO, {"model.safetensors"}));
}

TEST_F(Loading, TheEstimateIsExactlyEnoughMemory) {
  for (const mx_weights weights : {MX_WEIGHTS_STORED, MX_WEIGHTS_Q8, MX_WEIGHTS_Q4}) {
    const mx_model_info info = Load(TinyFolder(), {.weights = weights}).Info();
    const int64_t needed = info.weight_bytes + info.workspace_bytes;
    const auto load = [&](int64_t limit) {
      Load(TinyFolder(), {.weights = weights, .memory_limit = limit, .devices = kNoDisk});
    };
    EXPECT_NO_THROW(load(needed));
    EXPECT_TRUE(
        Fails([&] { load(needed - 1); }, MX_ERROR_OUT_OF_MEMORY, {"needs", "memory limit"}));
  }
}

int64_t StatusField(const std::string& label) {
  std::ifstream status("/proc/self/status");
  int64_t value = -1;
  for (std::string word; status >> word;) {
    if (word == label) status >> value;
  }
  return value;
}

TEST_F(Loading, FiftyLoadsLeaveNothingBehind) {
  // Otherwise malloc keeps as much free memory as twice the largest block that this program frees.
  mallopt(M_TRIM_THRESHOLD, 128 << 10);
  TinyMixtral({{"hidden_size", 128}, {"intermediate_size", 256}}).Save(folder_);
  const auto use = [&] { Generate(Load(folder_, {.threads = 3}), RandomIds(5, 1), 1); };
  const auto descriptors = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  };
  use();
  [[maybe_unused]] const int64_t kilobytes = StatusField("VmRSS:");
  [[maybe_unused]] const size_t allocated = mallinfo2().uordblks;
  const int64_t open_files = descriptors();
  for (int i = 0; i < 50; ++i) use();
  EXPECT_EQ(descriptors(), open_files);
#ifndef MX_SANITIZED  // sanitizers keep freed memory, and look for leaks themselves
  EXPECT_LT(StatusField("VmRSS:") - kilobytes, 1024);
  EXPECT_LT(mallinfo2().uordblks, allocated + (64 << 10));
#endif
}

TEST_F(Loading, IdleThreadsSleep) {
  const Model model = Load(TinyFolder(), {.threads = 4});
  Generate(model, RandomIds(100, 1), 2);
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 50);
}

}  // namespace
}  // namespace mx::test
