// Answers a request in the OpenAI shape, and prints the reply as JSON: chat MODEL REQUEST
#include <iostream>

#include <mx/mx.hpp>

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("usage: chat MODEL REQUEST");
  const mx::Model model(argv[1]);
  mx::Session session(model);
  mx_sampling sampling = MX_INIT(mx_sampling);
  sampling.max_tokens = 64;
  session.SetSampling(sampling);
  session.SetChat(argv[2]);
  for (mx::Token token; !token.finish;) token = session.Step();
  std::cout << session.Reply() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
