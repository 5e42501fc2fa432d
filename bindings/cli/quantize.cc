#include <csignal>
#include <filesystem>
#include <iostream>
#include <print>

#include "commands.h"
#include "terminal.h"

namespace mx::cli {
namespace {

volatile std::sig_atomic_t interrupted = 0;

}  // namespace

void WriteQuantized(const ModelArguments& model, const QuantizeArguments& arguments) {
  // Cancelling removes the draft, which dying would leave behind at many gigabytes.
  for (const int signal : {SIGINT, SIGTERM, SIGHUP})
    std::signal(signal, [](int) { interrupted = 1; });
  mx_quantize_options options = MX_INIT(mx_quantize_options);
  options.type = arguments.type.c_str();
  options.threads = model.options.threads;
  {
    ProgressBar bar("writing");
    Quantize(model.path, arguments.output, options, [&](int64_t done, int64_t total) {
      bar.Show(done, total);
      return interrupted == 0;
    });
  }
  const auto size = static_cast<int64_t>(std::filesystem::file_size(arguments.output));
  std::println(std::cout, "wrote {} to {}", HumanBytes(size), arguments.output);
}

}  // namespace mx::cli
