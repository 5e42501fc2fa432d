#include <algorithm>
#include <iostream>
#include <print>
#include <ranges>
#include <utility>

#include <nlohmann/json.hpp>

#include "commands.h"
#include "terminal.h"
#include "text_input.h"

namespace mx::cli {

// On the command line 0 means what it says, where in mx_sampling it means the default.
void RunArguments::SetSampling(Session& session) const {
  mx_sampling full = sampling;
  full.max_tokens = max_tokens.value_or(0);
  full.greedy = temperature == 0 || top_p == 0 ? 1 : 0;
  full.temperature = temperature.value_or(0);
  full.top_p = top_p.value_or(0);
  full.top_k = top_k == 0 ? -1 : top_k.value_or(0);
  full.min_p = min_p == 0 ? -1 : min_p.value_or(0);
  full.seed = static_cast<int64_t>(seed.value_or(0));
  full.seeded = seed ? 1 : 0;

  std::vector<mx_string> strings;
  strings.reserve(stops.size());
  for (const std::string& stop : stops) strings.push_back({stop.data(), std::ssize(stop)});
  full.stop_strings = strings.data();
  full.stop_string_count = std::ssize(stops);
  if (json_schema) full.json_schema = json_schema->c_str();
  session.SetSampling(full);
}

void Run(const ModelArguments& model_arguments, const RunArguments& arguments) {
  const auto text = model_arguments.ReadInput([&] { return arguments.prompt.ReadText(); });
  model_arguments.Use([&](const Model& model) {
    model.GetTokenizer();  // without one there would be nothing to print
    Session session(model);
    arguments.SetSampling(session);
    arguments.prompt.Feed(text.get(), model, session);

    Token token;
    while (arguments.max_tokens != 0 && token.finish == MX_FINISH_NONE && std::cout) {
      token = session.Step();
      std::cout << ForOutput(token.text) << std::flush;
    }
    if (OutputIsTerminal()) std::cout << '\n';
    if (token.finish == MX_FINISH_CONTEXT_FULL) {
      std::println(std::cerr, "mx: stopped, as the context of {} tokens is full",
                   session.Tokens().size());
    } else if (token.finish == MX_FINISH_MAX_TOKENS && arguments.json_schema) {
      std::cerr << "mx: the token limit cut the JSON short\n";
    }
    if (!arguments.profile.empty()) model.GetProfile().Write(arguments.profile);
  });
}

void Embed(const ModelArguments& model_arguments, const PromptArguments& prompt, bool per_token,
           bool json) {
  const auto text = model_arguments.ReadInput([&] { return prompt.ReadText(); });
  model_arguments.Use([&](const Model& model) {
    Session session(model);
    prompt.Append(text.get(), session);
    const std::vector<float> values = session.Embed(per_token ? MX_POOLING_NONE : MX_POOLING_MEAN);
    const auto rows = values | std::views::chunk(model.Info().hidden_size) |
                      std::ranges::to<std::vector<std::vector<float>>>();
    if (json) {
      std::cout << nlohmann::json{{"embedding",
                                   per_token ? nlohmann::json(rows) : nlohmann::json(values)}}
                << '\n';
      return;
    }
    for (const std::vector<float>& row : rows) {
      for (const char* gap = ""; const float value : row)
        std::print(std::cout, "{}{:.9g}", std::exchange(gap, " "), value);
      std::cout << '\n';
    }
  });
}

void Score(const ModelArguments& model_arguments, const std::vector<int32_t>& source_ids,
           const std::vector<int32_t>& ids, bool json) {
  model_arguments.Use([&](const Model& model) {
    Session session(model);
    if (!source_ids.empty()) {
      session.Append(source_ids);
      session.EndSource(ids[0]);
    } else if (model.Info().encoder_layers > 0) {
      throw std::runtime_error("the model has an encoder, so it needs --source-ids");
    } else {
      session.Append(std::span(ids).first(1));
    }
    const std::vector<float> logprobs = session.Score(std::span(ids).subspan(1));
    if (json) {
      std::cout << nlohmann::json{{"logprobs", logprobs}} << '\n';
      return;
    }
    for (const auto [id, logprob] : std::views::zip(ids | std::views::drop(1), logprobs))
      std::println(std::cout, "{}\t{:.9g}", id, logprob);
  });
}

void Tokenize(const std::string& path, bool parse_control, bool json) {
  const Tokenizer tokenizer(path);
  const std::string text = TextInput("-").ReadAll();
  const std::vector<int32_t> ids =
      tokenizer.Encode(text, parse_control ? MX_TEXT_PARSE_CONTROL : 0);
  if (json) std::cout << "{\"ids\": [";
  for (const char* gap = ""; const int32_t id : ids)
    std::print(std::cout, "{}{}", std::exchange(gap, ","), id);
  std::cout << (json ? "]}\n" : "\n");
}

}  // namespace mx::cli
