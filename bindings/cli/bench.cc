#include <algorithm>
#include <chrono>
#include <format>
#include <fstream>
#include <iostream>
#include <limits>
#include <print>
#include <random>

#include <nlohmann/json.hpp>

#include "commands.h"
#include "terminal.h"

namespace mx::cli {
namespace {

double SecondsSince(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

template <class Work>
double SecondsOf(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return SecondsSince(start);
}

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

// Not getrusage, whose figure can be that of the process which started this one.
int64_t PeakResidentBytes() {
  std::ifstream status("/proc/self/status");
  int64_t kilobytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> kilobytes;
  }
  return kilobytes * 1024;
}

// Sessions fed random tokens. A model's own choices can fall into a loop that keeps the same
// experts in cache.
class Workload {
 public:
  Workload(const Model& model, int64_t batch)
      : queue_(model, batch), token_(0, static_cast<int32_t>(model.Info().vocabulary_size - 1)) {
    for (int64_t i = 0; i < batch; ++i) sessions_.emplace_back(model);
  }

  void Clear() {
    for (Session& session : sessions_) session.Rewind(0);
  }

  // Gives each session `count` tokens, and steps them together.
  void Feed(int64_t count) {
    for (Session& session : sessions_) {
      ids_.resize(count);
      std::ranges::generate(ids_, [&] { return token_(random_); });
      session.Append(ids_);
    }
    if (sessions_.size() == 1) {
      sessions_[0].Step();
    } else {
      queue_.Submit(sessions_);
      while (const std::optional<Completion> done = queue_.Wait()) {
        if (done->error) throw Error(*done->error);
      }
    }
    for (Session& session : sessions_) session.Rewind(std::ssize(session.Tokens()) - 1);
  }

 private:
  std::vector<Session> sessions_;
  Queue queue_;
  std::mt19937 random_{1};
  std::uniform_int_distribution<int32_t> token_;
  std::vector<int32_t> ids_;
};

int64_t BytesRead(const Model& model) {
  const Profile profile = model.GetProfile();
  int64_t bytes = 0;
  for (int64_t i = 0; i < profile.Info().devices; ++i) bytes += profile.Device(i).bytes_read;
  return bytes;
}

void Measure(const Model& model, double load_seconds, const BenchArguments& arguments, bool json) {
  constexpr int64_t kWarmUpTokens = 32;
  const mx_model_info info = model.Info();
  if (arguments.prompt + arguments.generate + (info.encoder_layers > 0 ? 1 : 0) >=
      info.context_length) {
    throw std::runtime_error(
        std::format("--prompt and --generate must total less than the context of {} tokens",
                    info.context_length));
  }

  Workload workload(model, arguments.batch);
  workload.Feed(std::min(arguments.prompt, kWarmUpTokens));
  std::vector<double> prefill;
  std::vector<double> decode;
  int64_t bytes_read = 0;
  const auto rate = [&](int64_t tokens, double seconds) {
    return tokens > 0 ? static_cast<double>(tokens * arguments.batch) / seconds : 0;
  };
  for (ProgressBar bar("timing"); std::ssize(prefill) < arguments.repeat;) {
    bar.Show(std::ssize(prefill), arguments.repeat);
    workload.Clear();
    prefill.push_back(rate(arguments.prompt, SecondsOf([&] { workload.Feed(arguments.prompt); })));
    model.ResetStatistics();
    decode.push_back(rate(arguments.generate, SecondsOf([&] {
                            for (int64_t i = 0; i < arguments.generate; ++i) workload.Feed(1);
                          })));
    bytes_read += BytesRead(model);
  }
  const int64_t read_per_token =
      bytes_read / std::max<int64_t>(1, arguments.generate * arguments.batch * arguments.repeat);

  if (json) {
    std::cout << nlohmann::ordered_json{{"prefill_tps", Median(prefill)},
                                        {"decode_tps", Median(decode)},
                                        {"disk_bytes_per_token", read_per_token},
                                        {"load_seconds", load_seconds},
                                        {"peak_rss_bytes", PeakResidentBytes()},
                                        {"threads", info.threads},
                                        {"instruction_set", info.instruction_set}}
              << '\n';
    return;
  }
  std::println(std::cout, "prefill      {:.1f} tokens/s", Median(prefill));
  std::println(std::cout, "decode       {:.1f} tokens/s", Median(decode));
  std::println(std::cout, "load         {:.2f} s", load_seconds);
  std::println(std::cout, "peak memory  {}", HumanBytes(PeakResidentBytes()));
  std::println(std::cout, "threads      {}, {}", info.threads, info.instruction_set);
  if (read_per_token > 0)
    std::println(std::cout, "disk         {} a decoded token", HumanBytes(read_per_token));
}

}  // namespace

void Bench(const ModelArguments& model_arguments, const BenchArguments& arguments, bool json) {
  const auto start = std::chrono::steady_clock::now();
  model_arguments.Use(
      [&](const Model& model) { Measure(model, SecondsSince(start), arguments, json); });
}

}  // namespace mx::cli
