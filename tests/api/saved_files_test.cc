// A model's files as editors, Python and the hub's cache leave them.
#include <array>
#include <filesystem>

#include "support/harness.h"

namespace mx::test {
namespace {

using nlohmann::json;

// Every kind of text file is there, and each has a part in the result.
class SavedFiles : public testing::Test {
 protected:
  static constexpr std::array kJsonFiles = {"config.json",         "generation_config.json",
                                            "tokenizer.json",      "tokenizer_config.json",
                                            "adapter_config.json", "model.safetensors.index.json"};

  SavedFiles() {
    TinyMixtral(json{{"num_hidden_layers", 1}, {"num_local_experts", 2}}).Save(folder_, 2);
    folder_.Write("generation_config.json", R"({"suppress_tokens": [5, 6]})");
    folder_.Write("tokenizer_config.json", R"({"bos_token": "<s>", "eos_token": "</s>"})");
    folder_.Write("chat_template.jinja",
                  "{% for m in messages %}\n{{ bos_token + m.content }}\né\n{% endfor %}\n");
    folder_.Write("adapter_config.json", R"({"peft_type": "LORA", "lora_alpha": 3})");
    WriteAdapter("base_model.model.model.layers.0.self_attn.v_proj");
  }

  void WriteAdapter(const std::string& module) {
    const json header = {{module + ".lora_A.weight",
                          {{"dtype", "F32"}, {"shape", {1, 70}}, {"data_offsets", {0, 280}}}},
                         {module + ".lora_B.weight",
                          {{"dtype", "F32"}, {"shape", {36, 1}}, {"data_offsets", {280, 424}}}}};
    folder_.Write("adapter_model.safetensors", SafetensorsBytes(header, std::string(424, '=')));
  }

  static Bits Result(const std::string& path) {
    mx_model_options options = MX_INIT(mx_model_options);
    options.threads = 1;
    options.adapter = path.c_str();
    const Model model(path, options);
    return Generate(model,
                    model.GetTokenizer().EncodeChat(
                        R"({"messages": [{"role": "user", "content": "the cat"}]})"),
                    2);
  }

  testing::AssertionResult Refused(mx_code code, const std::vector<std::string>& parts) {
    return Fails([&] { Result(folder_.path()); }, code, parts);
  }

  // Links each file to a blob, and returns the folder of links.
  std::filesystem::path MakeSnapshot() const {
    const std::filesystem::path snapshot = cache_ / "modèles 模型/snapshots/abc";
    std::filesystem::create_directories(snapshot);
    for (const auto& entry : std::filesystem::directory_iterator(folder_.path())) {
      const std::string name = entry.path().filename();
      cache_.Write("modèles 模型/blobs/" + name + ".blob", folder_.Read(name));
      std::filesystem::create_symlink("../../blobs/" + name + ".blob", snapshot / name);
    }
    return snapshot;
  }

  TempFolder folder_;
  TempFolder cache_;
};

std::string AsOnWindows(std::string_view text) {
  std::string saved = "\uFEFF";
  for (const char c : text) saved += c == '\n' ? "\r\n" : std::string(1, c);
  return saved;
}

TEST_F(SavedFiles, AByteOrderMarkLineEndsAndBlankLinesChangeNothing) {
  const Bits clean = Result(folder_.path());
  for (const char* name : kJsonFiles)
    folder_.Write(name, AsOnWindows("\n\n" + json::parse(folder_.Read(name)).dump(1) + "\n\n"));
  folder_.Write("chat_template.jinja", AsOnWindows(folder_.Read("chat_template.jinja")));
  EXPECT_EQ(Result(folder_.path()), clean);
}

TEST_F(SavedFiles, Utf16IsNamed) {
  std::vector<std::string> names(kJsonFiles.begin(), kJsonFiles.end());
  names.emplace_back("chat_template.jinja");
  for (const std::string& name : names) {
    const std::string text = folder_.Read(name);
    std::string wide = "\xFF\xFE";
    for (const char c : text) wide += {c, '\0'};
    folder_.Write(name, wide);
    EXPECT_TRUE(Refused(MX_ERROR_BAD_FILE, {name, "UTF-16"}));
    folder_.Write(name, text);
  }
}

TEST_F(SavedFiles, PythonsNanAndInfinityAreNamed) {
  const std::string config = folder_.Read("config.json");
  for (const std::string value : {"NaN", "Infinity", "-Infinity"}) {
    folder_.Write("config.json", R"({"rope_theta": )" + value + "," + config.substr(1));
    EXPECT_TRUE(Refused(MX_ERROR_BAD_FILE, {"config.json", value.substr(value.size() - 3)}));
  }
}

TEST_F(SavedFiles, ShardsMayHaveAnyNameWithinTheFolder) {
  const Bits clean = Result(folder_.path());
  const json index = json::parse(folder_.Read("model.safetensors.index.json"));
  const auto name_first_shard = [&](const std::string& name) {
    json changed = index;
    for (json& file : changed["weight_map"]) {
      if (file == "model-0.safetensors") file = name;
    }
    folder_.Write("model.safetensors.index.json", changed.dump());
  };
  for (const std::string& outside :
       {"../" + std::filesystem::path(folder_.path()).filename().string() + "/model-0.safetensors",
        std::string(".."), std::string(), std::string("..\\a"),
        std::string("model-0.safetensors") + '\0'}) {
    name_first_shard(outside);
    EXPECT_TRUE(Refused(MX_ERROR_BAD_FILE, {"same folder"})) << outside;
  }
  std::filesystem::rename(folder_ / "model-0.safetensors", folder_ / "pièce 一.safetensors");
  name_first_shard("pièce 一.safetensors");
  EXPECT_EQ(Result(folder_.path()), clean);
}

TEST_F(SavedFiles, TheLinksOfACacheAreFollowedAndABrokenOneIsNamed) {
  const std::filesystem::path snapshot = MakeSnapshot();
  EXPECT_EQ(Result(snapshot), Result(folder_.path()));
  for (const auto& link : std::filesystem::directory_iterator(snapshot)) {
    const std::filesystem::path blob = std::filesystem::canonical(link);
    std::filesystem::rename(blob, cache_ / "aside");
    EXPECT_TRUE(Fails([&] { Result(snapshot); }, MX_ERROR_NOT_FOUND, {link.path(), "link"}));
    std::filesystem::rename(cache_ / "aside", blob);
  }
}

TEST_F(SavedFiles, AnAdaptersAlphaMayBeGivenByPatternOrByWholeName) {
  const Bits clean = Result(folder_.path());
  json config = {{"peft_type", "LORA"}, {"lora_alpha", 1}};
  folder_.Write("adapter_config.json", config.dump());
  EXPECT_NE(Result(folder_.path()), clean);
  for (const char* pattern : {"[uv]_proj", "model.layers.0.self_attn.v_proj"}) {
    config["alpha_pattern"] = {{pattern, 3}, {"proj", 9}};
    folder_.Write("adapter_config.json", config.dump());
    EXPECT_EQ(Result(folder_.path()), clean);
  }
}

TEST_F(SavedFiles, ANullAlphaDoesNotMeanTheDefault) {
  folder_.Write("adapter_config.json", R"({"peft_type": "LORA", "lora_alpha": null})");
  EXPECT_TRUE(Refused(MX_ERROR_BAD_FILE, {"lora_alpha"}));
}

TEST_F(SavedFiles, AnAdaptersTensorWithNoModuleIsNamed) {
  WriteAdapter("base_model.model");
  EXPECT_TRUE(Refused(MX_ERROR_UNSUPPORTED, {"base_model.model.lora_A.weight", "no place"}));
}

}  // namespace
}  // namespace mx::test
