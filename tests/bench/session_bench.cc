// What sessions gain from one another: session_bench MODEL [prefix|threads|fairness|snapshot FILE]
//
// Where MODEL is a config.json, the weights are made up.
#include <algorithm>
#include <chrono>
#include <filesystem>
#include <future>
#include <iostream>
#include <print>
#include <random>
#include <thread>
#include <vector>

#include <mx/mx.hpp>

namespace {

template <class Work>
double SecondsOf(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

std::vector<int32_t> RandomIds(const mx::Model& model, int64_t count, uint32_t seed) {
  std::mt19937 random(seed);
  std::vector<int32_t> ids(count);
  for (int32_t& id : ids) id = static_cast<int32_t>(random() % model.Info().vocabulary_size);
  return ids;
}

mx::Session Start(const mx::Model& model, std::span<const int32_t> prompt,
                  const char* tenant = nullptr) {
  mx_sampling sampling = MX_INIT(mx_sampling);
  sampling.temperature = 2;  // greedy sessions can fall into loops that share their experts
  sampling.seed = prompt[0] + 1;
  sampling.ignore_eos = 1;
  mx_session_options options = MX_INIT(mx_session_options);
  options.sampling = &sampling;
  options.tenant = tenant;
  mx::Session session(model, options);
  session.Append(prompt);
  return session;
}

void RequireSameBits(const mx::Session& one, const mx::Session& other) {
  if (!std::ranges::equal(one.Logits(), other.Logits())) throw std::runtime_error("logits differ");
}

// Each session has the prefix, and then ten tokens of its own.
void TimePrefix(const mx::Model& model) {
  const auto start = [&](uint32_t seed, const char* tenant) {
    mx::Session session = Start(model, RandomIds(model, 2000, 0), tenant);
    session.Append(RandomIds(model, 10, seed));
    return session;
  };
  start(1, "shared").Step();
  mx::Session second = start(2, "shared");
  mx::Session alone = start(2, "alone");
  const double reusing = SecondsOf([&] { second.Step(); });
  const double cold = SecondsOf([&] { alone.Step(); });
  RequireSameBits(second, alone);
  std::println(
      "first token: {:.3g} s alone, {:.3g} s on a shared prefix, {:.1f}x, with the same bits", cold,
      reusing, cold / reusing);
  std::println("fork: {:.3g} ms", SecondsOf([&] { second.Fork(); }) * 1e3);
}

void TimeThreads(const mx::Model& model) {
  constexpr int kSessions = 16;
  constexpr int kSteps = 24;
  const auto prepare = [&] {
    std::vector<mx::Session> sessions;
    for (int i = 0; i < kSessions; ++i) {
      sessions.push_back(Start(model, RandomIds(model, 2, i)));
      sessions.back().Step();
    }
    return sessions;
  };
  for (int trial = 0; trial < 3; ++trial) {
    std::vector<mx::Session> sessions = prepare();
    const mx::Queue queue(model);
    const double batch = SecondsOf([&] {
      for (int step = 0; step < kSteps; ++step) {
        queue.Submit(sessions);
        while (const auto done = queue.Wait()) {
          if (done->error) throw mx::Error(*done->error);
        }
      }
    });
    sessions = prepare();
    const double threads = SecondsOf([&] {
      std::vector<std::jthread> running;
      running.reserve(kSessions);
      for (mx::Session& session : sessions) {
        running.emplace_back([&session] {
          for (int step = 0; step < kSteps; ++step) session.Step();
        });
      }
    });
    std::println("one batch {:.1f} tokens/s, 16 threads {:.1f}: {:.0f}%",
                 kSessions * kSteps / batch, kSessions * kSteps / threads, 100 * batch / threads);
  }
}

void TimeFairness(const mx::Model& model) {
  const double alone = SecondsOf([&] { Start(model, RandomIds(model, 2000, 1)).Step(); });
  mx::Session stream = Start(model, RandomIds(model, 2, 2));
  stream.Step();
  stream.Step();
  auto prompt = std::async(std::launch::async, [&] {
    return SecondsOf([&] { Start(model, RandomIds(model, 2000, 3)).Step(); });
  });
  std::vector<double> gaps;
  do {
    gaps.push_back(SecondsOf([&] { stream.Step(); }));
  } while (prompt.wait_for(std::chrono::seconds(0)) != std::future_status::ready);
  std::println(
      "2,000 tokens take {:.3g} s alone, and {:.3g} s beside a stream, which got {} tokens, at "
      "most {:.3g} s apart",
      alone, prompt.get(), gaps.size(), std::ranges::max(gaps));
}

// The session holds as many tokens as make 2.2 GB.
void TimeSnapshot(const mx::Model& model, const std::string& path) {
  mx::Session session =
      Start(model, RandomIds(model, 2'200'000'000 / model.Info().kv_bytes_per_token, 1));
  session.Step();
  const double saving = SecondsOf([&] { session.Save(path); });
  mx::Session restored(model);
  const double restoring = SecondsOf([&] { restored.Restore(path); });
  session.Step();
  restored.Step();
  RequireSameBits(session, restored);
  std::println("{} bytes: saved in {:.3g} s, restored in {:.3g} s, with the same bits",
               std::filesystem::file_size(path), saving, restoring);
  std::filesystem::remove(path);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2) throw std::runtime_error("usage: session_bench MODEL [WHAT]");
  const std::string what = argc > 2 ? argv[2] : "";
  mx_model_options options = MX_INIT(mx_model_options);
  options.weights = MX_WEIGHTS_Q4;
  options.random_weights = std::filesystem::path(argv[1]).filename() == "config.json" ? 1 : 0;
  const mx::Model model(options.random_weights != 0
                            ? std::filesystem::absolute(argv[1]).parent_path().string()
                            : argv[1],
                        options);
  if (what.empty() || what == "prefix") TimePrefix(model);
  if (what.empty() || what == "threads") TimeThreads(model);
  if (what.empty() || what == "fairness") TimeFairness(model);
  if (what == "snapshot" && argc == 4) TimeSnapshot(model, argv[3]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
