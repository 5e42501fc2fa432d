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

void TinyCheckpoint::Add(const std::string& name, const std::vector<int64_t>& shape, float spread) {
  std::normal_distribution<float> normal(shape.size() == 1 ? 1 : 0, spread);
  Tensor& tensor = tensors[name + ".weight"] = {shape, {}};
  tensor.values.resize(shape[0] * (shape.size() == 1 ? 1 : shape[1]));
  for (float& value : tensor.values) value = normal(random_);
}

void TinyCheckpoint::AddMatrix(const std::string& name, int64_t rows, int64_t columns) {
  Add(name, {rows, columns}, 1 / std::sqrt(static_cast<float>(columns)));
}

TinyMixtral::TinyMixtral(const json& overrides) {
  config = json({{"model_type", "mixtral"},
                 {"num_hidden_layers", 2},
                 {"hidden_size", 70},
                 {"intermediate_size", 83},
                 {"num_attention_heads", 6},
                 {"num_key_value_heads", 2},
                 {"head_dim", 18},
                 {"num_local_experts", 8},
                 {"num_experts_per_tok", 2},
                 {"vocab_size", kVocabulary},
                 {"max_position_embeddings", 4096}});
  config.update(overrides);
  const int64_t hidden = Size("hidden_size");
  Add("model.embed_tokens", {Size("vocab_size"), hidden}, 1);
  Add("model.norm", {hidden}, 0.1F);
  AddMatrix("lm_head", Size("vocab_size"), hidden);
  for (int64_t layer = 0; layer < Size("num_hidden_layers"); ++layer) {
    const std::string prefix = "model.layers." + std::to_string(layer) + ".";
    Add(prefix + "input_layernorm", {hidden}, 0.1F);
    Add(prefix + "post_attention_layernorm", {hidden}, 0.1F);
    AddMatrix(prefix + "self_attn.q_proj", Size("num_attention_heads") * Size("head_dim"), hidden);
    AddMatrix(prefix + "self_attn.k_proj", Size("num_key_value_heads") * Size("head_dim"), hidden);
    AddMatrix(prefix + "self_attn.v_proj", Size("num_key_value_heads") * Size("head_dim"), hidden);
    AddMatrix(prefix + "self_attn.o_proj", hidden, Size("num_attention_heads") * Size("head_dim"));
    AddMatrix(prefix + "block_sparse_moe.gate", Size("num_local_experts"), hidden);
    for (int64_t expert = 0; expert < Size("num_local_experts"); ++expert) {
      const std::string own = prefix + "block_sparse_moe.experts." + std::to_string(expert);
      AddMatrix(own + ".w1", Size("intermediate_size"), hidden);
      AddMatrix(own + ".w3", Size("intermediate_size"), hidden);
      AddMatrix(own + ".w2", hidden, Size("intermediate_size"));
    }
  }
}

TinySwitch::TinySwitch(const json& overrides) {
  config =
      json::parse(R"({"model_type": "switch_transformers", "d_model": 70, "d_ff": 83, "d_kv": 11,
                           "num_heads": 3, "num_layers": 4, "num_decoder_layers": 2,
                           "encoder_sparse_step": 2, "decoder_sparse_step": 2, "num_experts": 4,
                           "expert_capacity": 12, "vocab_size": 301, "eos_token_id": 2})");
  config.update(overrides);
  const int64_t hidden = Size("d_model");
  const auto attention = [&](const std::string& sublayer, const std::string& kind) {
    const int64_t width = Size("num_heads") * Size("d_kv");
    Add(sublayer + ".layer_norm", {hidden}, 0.1F);
    // T5 does not scale its scores, so its queries are smaller.
    Add(sublayer + kind + ".q", {width, hidden},
        1 / std::sqrt(static_cast<float>(hidden * Size("d_kv"))));
    for (const char* part : {".k", ".v"}) AddMatrix(sublayer + kind + part, width, hidden);
    AddMatrix(sublayer + kind + ".o", hidden, width);
  };
  const auto feed_forward = [&](const std::string& block) {
    AddMatrix(block + ".wi", Size("d_ff"), hidden);
    AddMatrix(block + ".wo", hidden, Size("d_ff"));
  };

  Add("shared", {Size("vocab_size"), hidden}, 1);
  for (const std::string stack : {"encoder", "decoder"}) {
    const bool decoder = stack == "decoder";
    Add(stack + ".final_layer_norm", {hidden}, 0.1F);
    Add(stack + ".block.0.layer.0.SelfAttention.relative_attention_bias", {32, Size("num_heads")},
        1);
    for (int64_t layer = 0; layer < Size(decoder ? "num_decoder_layers" : "num_layers"); ++layer) {
      const std::string prefix = stack + ".block." + std::to_string(layer) + ".layer.";
      attention(prefix + "0", ".SelfAttention");
      if (decoder) attention(prefix + "1", ".EncDecAttention");
      const std::string last = prefix + (decoder ? "2" : "1");
      Add(last + ".layer_norm", {hidden}, 0.1F);
      if (layer % 2 == 0) {
        feed_forward(last + ".mlp");
        continue;
      }
      AddMatrix(last + ".mlp.router.classifier", Size("num_experts"), hidden);
      for (int64_t expert = 0; expert < Size("num_experts"); ++expert) {
        feed_forward(last + ".mlp.experts.expert_" + std::to_string(expert));
      }
    }
  }
}

void TinyCheckpoint::Save(const TempFolder& folder, int shards) const {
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
