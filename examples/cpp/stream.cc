// Streams a completion: stream MODEL PROMPT
#include <iostream>

#include <mx/mx.hpp>

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("usage: stream MODEL PROMPT");
  const mx::Model model(argv[1]);
  mx::Session session(model);
  mx_sampling sampling = MX_INIT(mx_sampling);
  sampling.max_tokens = 64;
  session.SetSampling(sampling);
  session.Append(argv[2]);
  for (mx::Token token; !token.finish;) std::cout << (token = session.Step()).text << std::flush;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
