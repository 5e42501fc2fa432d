// Answers each prompt on a thread of its own. Their steps run as one batch: serve MODEL PROMPT...
#include <future>
#include <iostream>

#include <mx/mx.hpp>

static std::string Answer(const mx::Model& model, const char* prompt) {
  mx::Session session(model);
  mx_sampling sampling = MX_INIT(mx_sampling);
  sampling.max_tokens = 64;
  session.SetSampling(sampling);
  session.Append(prompt);
  std::string answer;
  for (mx::Token token; !token.finish;) answer += (token = session.Step()).text;
  return answer;
}

int main(int argc, char** argv) try {
  if (argc < 3) throw std::runtime_error("usage: serve MODEL PROMPT...");
  const mx::Model model(argv[1]);
  std::vector<std::future<std::string>> answers;
  for (const char* prompt : std::span(argv + 2, argv + argc)) {
    answers.push_back(std::async(std::launch::async, Answer, std::cref(model), prompt));
  }
  for (auto& answer : answers) std::cout << answer.get() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
