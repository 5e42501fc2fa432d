#include "support/harness.h"

namespace mx::test {

Model Load(const TempFolder& folder, const Setup& setup, const Model::Progress& progress) {
  mx_model_options options = MX_INIT(mx_model_options);
  options.weights = setup.weights;
  options.kv = setup.kv;
  options.threads = setup.threads;
  options.max_batch_tokens = setup.max_batch_tokens;
  options.context_length = setup.context_length;
  options.memory_limit = setup.memory_limit;
  options.devices = setup.devices;
  options.expert_map = setup.map;
  options.expert_capacity = setup.expert_capacity;
  options.capacity_factor = setup.capacity_factor;
  options.ranks = setup.ranks;
  options.prefix_cache_bytes = setup.prefix_cache_bytes;
  options.chat_template = setup.chat_template;
  return Model(folder.path(), options, progress);
}

const TempFolder& TinyFolder() {
  static const TempFolder folder;
  [[maybe_unused]] static const bool saved = (TinyMixtral().Save(folder), true);
  return folder;
}

const TempFolder& TinySwitchFolder() {
  static const TempFolder folder;
  [[maybe_unused]] static const bool saved = (TinySwitch().Save(folder), true);
  return folder;
}

std::vector<TinyCheckpoint> WithWideHeads() {
  return {TinyMixtral(nlohmann::json{{"head_dim", 72}}), TinySwitch(nlohmann::json{{"d_kv", 35}})};
}

std::vector<int32_t> RandomIds(int64_t count, uint32_t seed) {
  std::mt19937 random(seed);
  std::vector<int32_t> ids(count);
  for (int32_t& id : ids)
    id = kFirstByte + static_cast<int32_t>(random() % (kVocabulary - kFirstByte));
  return ids;
}

Session Start(const Model& model, std::span<const int32_t> prompt) {
  Session session(model);
  mx_sampling sampling = MX_INIT(mx_sampling);
  sampling.ignore_eos = 1;
  session.SetSampling(sampling);
  session.Append(prompt);
  return session;
}

void AppendBits(std::span<const float> values, Bits& bits) {
  for (const float value : values) bits.push_back(std::bit_cast<uint32_t>(value));
}

Bits Generate(Session& session, int steps) {
  Bits bits;
  for (int step = 0; step < steps; ++step) {
    session.Step();
    AppendBits(session.Logits(), bits);
  }
  return bits;
}

Bits Generate(const Model& model, std::span<const int32_t> prompt, int steps) {
  Session session = Start(model, prompt);
  return Generate(session, steps);
}

testing::AssertionResult Fails(const std::function<void()>& action, mx_code code,
                               const std::vector<std::string>& parts) {
  try {
    action();
  } catch (const Error& error) {
    const std::string message = error.what();
    const auto missing = [&](const auto& part) { return message.find(part) == std::string::npos; };
    if (error.code() == code && std::ranges::none_of(parts, missing)) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "it failed with code " << error.code() << ": " << message;
  }
  return testing::AssertionFailure() << "it did not fail";
}

}  // namespace mx::test
