// Small random model folders, written without any of the library's code.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json.hpp>

namespace mx::test {

// Removed with all that it holds.
class TempFolder {
 public:
  TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder();

  std::string path() const { return path_.string(); }
  std::string operator/(std::string_view name) const { return (path_ / name).string(); }
  // Makes any folders on the way, and returns the file's path.
  std::string Write(std::string_view name, std::string_view contents) const;
  std::string Read(std::string_view name) const;

 private:
  std::filesystem::path path_;
};

struct Tensor {
  std::vector<int64_t> shape;
  std::vector<float> values;
};

// The tokenizer's ids: <unk>, <s>, </s>, 256 bytes, the space mark, "a" to "z", and a few words.
constexpr int32_t kBos = 1;
constexpr int32_t kEos = 2;
constexpr int32_t kFirstByte = 3;
constexpr int32_t kSpace = 259;
constexpr int32_t kVocabulary = 301;
constexpr int32_t Letter(char letter) { return kSpace + 1 + (letter - 'a'); }

struct TinyCheckpoint {
  void Save(const TempFolder& folder, int shards = 1) const;

  nlohmann::json config;
  std::map<std::string, Tensor> tensors;
  bool bf16 = false;

 protected:
  void Add(const std::string& name, const std::vector<int64_t>& shape, float spread);
  void AddMatrix(const std::string& name, int64_t rows, int64_t columns);
  int64_t Size(const char* key) const { return config[key].get<int64_t>(); }

 private:
  std::mt19937 random_{1};
};

// `overrides` changes the config, and the tensors follow it. Sizes are multiples of nothing.
struct TinyMixtral : TinyCheckpoint {
  explicit TinyMixtral(const nlohmann::json& overrides = nlohmann::json::object());
};

// Its sparse layers are 1 and 3 in the encoder, and 5 in the decoder.
struct TinySwitch : TinyCheckpoint {
  explicit TinySwitch(const nlohmann::json& overrides = nlohmann::json::object());
};

std::string SafetensorsBytes(const nlohmann::json& header, std::string_view data);
nlohmann::json TinyTokenizer();

}  // namespace mx::test
