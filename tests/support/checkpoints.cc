#include "support/checkpoints.h"

#include <cmath>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <random>
#include <stdexcept>

namespace mx::test {

using nlohmann::json;

TempFolder::TempFolder() {
  std::string pattern = (std::filesystem::temp_directory_path() / "mx-test-XXXXXX").string();
  if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot make " + pattern);
  path_ = pattern;
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string TempFolder::Write(std::string_view name, std::string_view contents) const {
  std::filesystem::create_directories((path_ / name).parent_path());
  std::ofstream(path_ / name, std::ios::binary) << contents;
  return *this / name;
}

std::string TempFolder::Read(std::string_view name) const {
  std::ifstream file(path_ / name, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

TinyMixtral::TinyMixtral(const json& overrides)
    : config({{"model_type", "mixtral"},
              {"num_hidden_layers", 2},
              {"hidden_size", 70},
              {"intermediate_size", 83},
              {"num_attention_heads", 6},
              {"num_key_value_heads", 2},
              {"head_dim", 18},
              {"num_local_experts", 8},
              {"num_experts_per_tok", 2},
              {"vocab_size", kVocabulary},
              {"max_position_embeddings", 4096}}) {
  config.update(overrides);
  std::mt19937 random(1);
  const auto add = [&](const std::string& name, const std::vector<int64_t>& shape, float spread) {
    std::normal_distribution<float> normal(shape.size() == 1 ? 1 : 0, spread);
    Tensor& tensor = tensors[name + ".weight"] = {shape, {}};
    tensor.values.resize(shape[0] * (shape.size() == 1 ? 1 : shape[1]));
    for (float& value : tensor.values) value = normal(random);
  };
  const auto matrix = [&](const std::string& name, int64_t rows, int64_t columns) {
    add(name, {rows, columns}, 1 / std::sqrt(static_cast<float>(columns)));
  };
  const auto size = [&](const char* key) { return config[key].get<int64_t>(); };

  const int64_t hidden = size("hidden_size");
  add("model.embed_tokens", {size("vocab_size"), hidden}, 1);
  add("model.norm", {hidden}, 0.1F);
  matrix("lm_head", size("vocab_size"), hidden);
  for (int64_t layer = 0; layer < size("num_hidden_layers"); ++layer) {
    const std::string prefix = "model.layers." + std::to_string(layer) + ".";
    add(prefix + "input_layernorm", {hidden}, 0.1F);
    add(prefix + "post_attention_layernorm", {hidden}, 0.1F);
    matrix(prefix + "self_attn.q_proj", size("num_attention_heads") * size("head_dim"), hidden);
    matrix(prefix + "self_attn.k_proj", size("num_key_value_heads") * size("head_dim"), hidden);
    matrix(prefix + "self_attn.v_proj", size("num_key_value_heads") * size("head_dim"), hidden);
    matrix(prefix + "self_attn.o_proj", hidden, size("num_attention_heads") * size("head_dim"));
    matrix(prefix + "block_sparse_moe.gate", size("num_local_experts"), hidden);
    for (int64_t expert = 0; expert < size("num_local_experts"); ++expert) {
      const std::string own = prefix + "block_sparse_moe.experts." + std::to_string(expert);
      matrix(own + ".w1", size("intermediate_size"), hidden);
      matrix(own + ".w3", size("intermediate_size"), hidden);
      matrix(own + ".w2", hidden, size("intermediate_size"));
    }
  }
}

void TinyMixtral::Save(const TempFolder& folder, int shards) const {
  std::vector<json> headers(shards, json::object());
  std::vector<std::string> data(shards);
  const auto shard_name = [&](int shard) {
    return shards == 1 ? "model.safetensors" : "model-" + std::to_string(shard) + ".safetensors";
  };
  json index;
  for (int shard = 0; const auto& [name, tensor] : tensors) {
    const size_t begin = data[shard].size();
    for (const float& value : tensor.values) {
      data[shard].append(reinterpret_cast<const char*>(&value) + (bf16 ? 2 : 0), bf16 ? 2 : 4);
    }
    headers[shard][name] = {{"dtype", bf16 ? "BF16" : "F32"},
                            {"shape", tensor.shape},
                            {"data_offsets", {begin, data[shard].size()}}};
    index["weight_map"][name] = shard_name(shard);
    shard = (shard + 1) % shards;
  }
  for (int shard = 0; shard < shards; ++shard) {
    folder.Write(shard_name(shard), SafetensorsBytes(headers[shard], data[shard]));
  }
  if (shards > 1) folder.Write("model.safetensors.index.json", index.dump());
  folder.Write("config.json", config.dump(1));
  folder.Write("tokenizer.json", TinyTokenizer().dump());
}

std::string SafetensorsBytes(const json& header, std::string_view data) {
  const std::string text = header.dump();
  const uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length)
      .append(text)
      .append(data);
}

json TinyTokenizer() {
  constexpr std::string_view kHex = "0123456789ABCDEF";
  std::vector<std::string> tokens = {"<unk>", "<s>", "</s>"};
  for (int byte = 0; byte < 256; ++byte) {
    tokens.push_back({'<', '0', 'x', kHex[byte / 16], kHex[byte % 16], '>'});
  }
  tokens.emplace_back("▁");
  for (char letter = 'a'; letter <= 'z'; ++letter) tokens.emplace_back(1, letter);
  tokens.insert(tokens.end(), {"▁t", "he", "▁the", "▁a"});

  json file = json::parse(R"({
    "normalizer": {"type": "Sequence", "normalizers": [
      {"type": "Prepend", "prepend": "▁"},
      {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
    "post_processor": {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<s>"}}],
                       "special_tokens": {"<s>": {"ids": [1]}}},
    "model": {"type": "BPE", "unk_token": "<unk>", "byte_fallback": true,
              "merges": ["▁ t", "h e", "▁t he", "▁ a"]}})");
  for (size_t id = 0; id < tokens.size(); ++id) {
    file["model"]["vocab"][tokens[id]] = id;
    if (id >= kFirstByte) continue;
    file["added_tokens"].push_back({{"id", id}, {"content", tokens[id]}, {"special", true}});
  }
  return file;
}

}  // namespace mx::test
