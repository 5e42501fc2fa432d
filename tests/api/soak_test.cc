// Many threads do everything at once. MX_SOAK_SECONDS says for how long.
#include <unistd.h>

#include <array>
#include <atomic>
#include <fstream>
#include <map>
#include <mutex>
#include <thread>

#include "support/harness.h"

namespace mx::test {
namespace {

using namespace std::chrono_literals;

class Soak : public testing::Test {
 protected:
  static constexpr int kThreads = 16;
  static constexpr int kPrompts = 24;
  static constexpr int kSteps = 12;

  // A step's token, and the bits of its log-probability.
  using Result = std::pair<int32_t, uint32_t>;
  using Random = std::mt19937;

  Soak() {
    for (int prompt = 0; prompt < kPrompts; ++prompt) {
      Session session = Open(Load(FolderFor(prompt), {.threads = 1}), prompt);
      for (Result& result : solo_[prompt]) result = ResultOf(session.Step());
    }
    Reload(0);
    Reload(1);
  }

  static const TempFolder& FolderFor(int prompt) {
    return prompt % 2 == 0 ? TinyFolder() : TinySwitchFolder();
  }

  static Result ResultOf(const Token& token) {
    return {token.id, std::bit_cast<uint32_t>(token.logprob)};
  }

  // Prompts with the same seed share their starts.
  static Session Open(const Model& model, int prompt) {
    Session session = Start(model, RandomIds(3 + 5 * prompt, prompt % 6));
    mx_sampling sampling = MX_INIT(mx_sampling);
    sampling.seed = 1 + prompt;
    sampling.temperature = 1;
    sampling.repetition_penalty = 1.2F;
    sampling.ignore_eos = 1;
    session.SetSampling(sampling);
    return session;
  }

  void Count(const char* operation) {
    const std::lock_guard lock(mutex_);
    ++counts_[operation];
  }

  // Sessions of the old model go on, and the last of them frees it.
  void Reload(int prompt) {
    auto model = std::make_shared<Model>(Load(FolderFor(prompt), {.threads = 2,
                                                                  .max_batch_tokens = 64,
                                                                  .devices = "cpu:0,cpu:1,disk=1M",
                                                                  .prefix_cache_bytes = 1 << 20}));
    Count("load");
    const std::lock_guard lock(mutex_);
    models_[prompt % 2].swap(model);
  }

  void Remap(const Model& model, Random& random) {
    constexpr std::array kHolders = {"cpu:0", "cpu:1", "cpu:0,cpu:1", "disk"};
    ExpertMap map;
    for (int32_t expert = 0; expert < model.Info().experts; ++expert) {
      map.Place({}, {{expert}}, kHolders[random() % kHolders.size()]);
    }
    model.SetExpertMap(map);
    Count("remap");
  }

  // Any thread may cancel it meanwhile.
  Token StepInTheOpen(const std::shared_ptr<Session>& session, const Queue* queue, int thread) {
    {
      const std::lock_guard lock(mutex_);
      stepping_[thread] = session;
    }
    while (true) {
      try {
        if (queue == nullptr) return session->Step();
        queue->Submit(*session);
        const Completion done = queue->Wait().value();
        if (done.error) throw Error(*done.error);
        return done.token;
      } catch (const Error& error) {
        if (error.code() != MX_ERROR_CANCELLED) throw;
        Count("cancelled step");
      }
    }
  }

  void LiveOneSession(int thread, Random& random) {
    const int prompt = static_cast<int>(random() % kPrompts);
    if (random() % 200 == 0) Reload(prompt);
    std::unique_lock lock(mutex_);
    const std::shared_ptr<Model> model = models_[prompt % 2];
    const std::shared_ptr<Session> victim = stepping_[random() % kThreads].lock();
    lock.unlock();

    if (victim) victim->Cancel();
    if (random() % 8 == 0) Remap(*model, random);
    const auto queue = random() % 3 == 0 ? std::make_unique<Queue>(*model, 2) : nullptr;
    auto session = std::make_shared<Session>(Open(*model, prompt));
    Count("open and close");
    for (const Result& expected : solo_[prompt]) {
      if (random() % 12 == 0) {
        session = std::make_shared<Session>(session->Fork());
        Count("fork");
      }
      if (random() % 100 == 0) {
        const std::string path = snapshots_ / std::to_string(thread);
        session->Save(path);
        session = std::make_shared<Session>(*model);
        session->Restore(path);
        Count("save and restore");
      }
      ASSERT_EQ(ResultOf(StepInTheOpen(session, queue.get(), thread)), expected);
      Count("checked step");
    }
    if (queue) queue->Submit(*session);  // and close both while it runs
  }

  static int64_t ResidentKilobytes() {
    int64_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> pages;
    return pages * sysconf(_SC_PAGESIZE) / 1024;
  }

  std::array<std::array<Result, kSteps>, kPrompts> solo_;
  const TempFolder snapshots_;
  std::mutex mutex_;
  std::array<std::shared_ptr<Model>, 2> models_;
  std::array<std::weak_ptr<Session>, kThreads> stepping_;
  std::map<std::string, int64_t> counts_;
};

TEST_F(Soak, EveryResultIsItsSoloRunsAndMemoryStaysFlat) {
  const char* chosen = std::getenv("MX_SOAK_SECONDS");
  const std::chrono::milliseconds length = (chosen != nullptr ? std::stoi(chosen) : 2) * 1s;
  std::vector<std::jthread> threads(kThreads);
  for (int thread = 0; thread < kThreads; ++thread) {
    threads[thread] = std::jthread([=, this](const std::stop_token& stop) {
      Random random(thread);
      while (!stop.stop_requested() && !HasFailure())
        EXPECT_NO_THROW(LiveOneSession(thread, random));
    });
  }
  // The mean over each tenth of the run.
  constexpr int kSamples = 20;
  std::array<int64_t, 10> kilobytes{};
  for (int sample = 0; sample < kSamples * std::ssize(kilobytes) && !HasFailure(); ++sample) {
    std::this_thread::sleep_for(length / kSamples / kilobytes.size());
    kilobytes[sample / kSamples] += ResidentKilobytes() / kSamples;
  }
  for (std::jthread& thread : threads) thread.request_stop();
  threads.clear();

  std::cout << testing::PrintToString(counts_)
            << "\nResident KiB: " << testing::PrintToString(kilobytes) << '\n';
  for (const auto& model : models_) {
    EXPECT_EQ(model->Usage().sessions, 0);
    EXPECT_EQ(model->Usage().kv_bytes, model->Usage().prefix_cache_bytes);
  }
  // The allocator takes minutes to settle.
  if (length >= 10min) {
    EXPECT_LT(kilobytes.back(), kilobytes[kilobytes.size() / 2] * 11 / 10);
  }
}

}  // namespace
}  // namespace mx::test
