// See ../test_languages.py.
#include <array>
#include <cstdio>

#include <mx/mx.hpp>

static void Show(const char* label, const auto& values) {
  std::printf("%s ", label);
  for (const std::byte byte : std::as_bytes(std::span(values))) {
    std::printf("%02x", static_cast<unsigned>(byte));
  }
  std::putchar('\n');
}

static void Answer(const mx::Model& model, const std::string& prompt) {
  const std::vector<int32_t> ids = model.GetTokenizer().Encode(prompt);
  Show("text", model.GetTokenizer().Decode(ids));

  const int32_t biased = 7;
  const float bias = 2.5F;
  const mx_string stop = {"\0😀", 5};
  mx::Session session(model);
  session.SetSampling({.struct_size = sizeof(mx_sampling),
                       .greedy = 0,
                       .temperature = 0.8F,
                       .top_k = 200,
                       .top_p = 0.95F,
                       .min_p = 0.001F,
                       .repetition_penalty = 1.1F,
                       .presence_penalty = 0.3F,
                       .frequency_penalty = 0.2F,
                       .seed = 1234567890123,
                       .seeded = 1,
                       .ignore_eos = 1,
                       .max_tokens = 40,
                       .bias_tokens = &biased,
                       .bias_values = &bias,
                       .bias_count = 1,
                       .stop_tokens = nullptr,
                       .stop_token_count = 0,
                       .stop_strings = &stop,
                       .stop_string_count = 1,
                       .json_schema = nullptr});
  session.Append(prompt);
  if (model.Info().encoder_layers > 0) {
    Show("embedding", session.Embed());
    session.EndSource(3);
  }
  for (mx::Token token; !token.finish;) {
    token = session.Step();
    Show("id", std::array{token.id});
    Show("logprob", std::array{token.logprob});
    Show("piece", token.text);
  }
  Show("logits", session.Logits());
  Show("scores", session.Score(ids));
  Show("ids", ids);
}

int main(int argc, char** argv) try {
  mx_model_options options = MX_INIT(mx_model_options);
  options.kv = MX_KV_F32;
  const mx::Model model(argv[1], options);
  for (const std::string hex : std::span(argv + 3, argv + argc)) {
    std::string prompt;
    for (size_t i = 0; i < hex.size(); i += 2) {
      prompt += static_cast<char>(std::stoi(hex.substr(i, 2), nullptr, 16));
    }
    Answer(model, prompt);
  }
  model.GetExpertMap().Write(argv[2]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
