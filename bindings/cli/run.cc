#include <algorithm>
#include <iomanip>
#include <iostream>
#include <iterator>
#include <limits>

#include <nlohmann/json.hpp>

#include "commands.h"
#include "terminal.h"

namespace mx::cli {
namespace {

// On the command line 0 means what it says, where in mx_sampling it means the default.
void SetSampling(const RunArguments& arguments, Session& session) {
  mx_sampling sampling = arguments.sampling;
  sampling.max_tokens = arguments.max_tokens.value_or(0);
  sampling.greedy = arguments.temperature == 0 || arguments.top_p == 0 ? 1 : 0;
  sampling.temperature = arguments.temperature.value_or(0);
  sampling.top_p = arguments.top_p.value_or(0);
  sampling.top_k = arguments.top_k == 0 ? -1 : arguments.top_k.value_or(0);
  sampling.min_p = arguments.min_p == 0 ? -1 : arguments.min_p.value_or(0);
  sampling.seed = static_cast<int64_t>(arguments.seed.value_or(0));
  sampling.seeded = arguments.seed ? 1 : 0;

  std::vector<mx_string> stops;
  stops.reserve(arguments.stops.size());
  for (const std::string& stop : arguments.stops) stops.push_back({stop.data(), std::ssize(stop)});
  sampling.stop_strings = stops.data();
  sampling.stop_string_count = std::ssize(stops);
  session.SetSampling(sampling);
}

}  // namespace

void Run(const ModelArguments& model_arguments, const RunArguments& arguments) {
  const std::optional<std::string> text = arguments.prompt.ReadText();
  const Model model = model_arguments.Load();
  model.GetTokenizer();  // without one there would be nothing to print
  Session session(model);
  SetSampling(arguments, session);
  arguments.prompt.Feed(text, session);

  Token token;
  while (arguments.max_tokens != 0 && token.finish == MX_FINISH_NONE && std::cout) {
    token = session.Step();
    std::cout << token.text << std::flush;
  }
  if (OutputIsTerminal()) std::cout << '\n';
  if (token.finish == MX_FINISH_CONTEXT_FULL) {
    std::cerr << "mx: stopped, as the context of " << session.Tokens().size()
              << " tokens is full\n";
  }
  if (!arguments.profile.empty()) model.GetProfile().Write(arguments.profile);
}

void Score(const ModelArguments& model, const std::vector<int32_t>& ids, bool json) {
  Session session(model.Load());
  session.Append(std::span(ids).first(1));
  const std::vector<float> logprobs = session.Score(std::span(ids).subspan(1));
  if (json) {
    std::cout << nlohmann::json{{"logprobs", logprobs}} << '\n';
    return;
  }
  std::cout << std::setprecision(std::numeric_limits<float>::max_digits10);
  for (size_t i = 0; i < logprobs.size(); ++i)
    std::cout << ids[i + 1] << '\t' << logprobs[i] << '\n';
}

void Tokenize(const std::string& path, bool parse_control, bool json) {
  const Tokenizer tokenizer(path);
  const std::string text(std::istreambuf_iterator<char>(std::cin), {});
  const std::vector<int32_t> ids =
      tokenizer.Encode(text, parse_control ? MX_TEXT_PARSE_CONTROL : 0);
  if (json) std::cout << "{\"ids\": [";
  for (size_t i = 0; i < ids.size(); ++i) std::cout << (i > 0 ? "," : "") << ids[i];
  std::cout << (json ? "]}\n" : "\n");
}

}  // namespace mx::cli
