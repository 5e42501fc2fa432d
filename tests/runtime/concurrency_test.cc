#include <atomic>
#include <chrono>
#include <cmath>
#include <future>
#include <semaphore>
#include <thread>

#include "support/harness.h"
#include "support/test_plugin.h"

namespace mx::test {
namespace {

using namespace std::chrono_literals;

TEST(Threads, EachGetsItsSoloResult) {
  const Model model = Load(TinyFolder(), {.max_batch_tokens = 40});
  const auto generate = [&](int seed) {
    return Generate(model, RandomIds(1 + 20 * seed, seed), 30);
  };
  std::vector<std::future<Bits>> results(6);
  for (int seed = 0; seed < 6; ++seed)
    results[seed] = std::async(std::launch::async, generate, seed);
  for (const auto& result : results) result.wait();
  for (int seed = 0; seed < 6; ++seed) EXPECT_TRUE(results[seed].get() == generate(seed)) << seed;
}

TEST(Threads, CancelsAtRandomMomentsChangeNoResult) {
  const Model model = Load(TinyFolder(), {.max_batch_tokens = 32});
  Session pestered = Start(model, RandomIds(150, 1));
  auto bystander =
      std::async(std::launch::async, [&] { return Generate(model, RandomIds(9, 2), 40); });
  std::jthread pest([&] {
    for (int i = 0; i < 40; ++i) {
      pestered.Cancel();
      std::this_thread::sleep_for(i * 20us);
    }
  });
  Bits bits;
  for (int steps = 0; steps < 40;) {
    try {
      pestered.Step();
      AppendBits(pestered.Logits(), bits);
      ++steps;
    } catch (const Error& error) {
      ASSERT_EQ(error.code(), MX_ERROR_CANCELLED);
    }
  }
  EXPECT_TRUE(bits == Generate(model, RandomIds(150, 1), 40));
  EXPECT_TRUE(bystander.get() == Generate(model, RandomIds(9, 2), 40));
}

TEST(Queues, ANanRowFailsOnlyItsOwnSession) {
  constexpr int32_t kPoisoned = 0;
  TinyMixtral damaged;
  damaged.tensors["model.embed_tokens.weight"].values[5] = NAN;
  const TempFolder folder;
  damaged.Save(folder);
  for (const mx_weights weights : {MX_WEIGHTS_STORED, MX_WEIGHTS_Q8, MX_WEIGHTS_Q4}) {
    const Model model = Load(folder, {weights});
    const Model clean = Load(TinyFolder(), {weights});
    std::vector<Session> sessions;
    sessions.reserve(3);
    for (int seed = 0; seed < 3; ++seed) sessions.push_back(Start(model, RandomIds(5, seed)));
    sessions[1].Append(std::vector{kPoisoned, kSpace});

    const Queue queue(model);
    queue.Submit(sessions);
    while (const auto done = queue.Wait()) {
      EXPECT_EQ(done->error ? done->error->code() : MX_OK,
                done->session == sessions[1].get() ? MX_ERROR_NUMERIC : MX_OK);
    }
    sessions[1].Rewind(5);
    sessions[1].Evaluate();
    for (int seed = 0; seed < 3; ++seed) {
      Bits bits;
      AppendBits(sessions[seed].Logits(), bits);
      EXPECT_EQ(bits, Generate(clean, RandomIds(5, seed), 1));
    }
  }
}

// Every expert is on a device that counts layers, and can hold a pass still in one.
class Passes : public testing::Test {
 protected:
  static constexpr int kLayers = 6;

  Passes() {
    plugin_.on_submit = [this] {
      if (++layers_run_ == hold_at_) {
        held_.release();
        resume_.acquire();
      }
      return true;
    };
  }

  static Model LoadDeep(const TempFolder& folder) {
    TinyMixtral(nlohmann::json{{"num_hidden_layers", kLayers}}).Save(folder);
    return Load(folder, {.devices = "test:0"});
  }

  std::vector<Session> Sessions(int count) {
    std::vector<Session> sessions;
    sessions.reserve(count);
    for (int seed = 0; seed < count; ++seed) sessions.push_back(Start(model_, RandomIds(3, seed)));
    return sessions;
  }

  TestPlugin plugin_;
  std::atomic<int> layers_run_ = 0;
  std::atomic<int> hold_at_ = 0;
  std::binary_semaphore held_{0};
  std::binary_semaphore resume_{0};
  TempFolder folder_;
  Model model_ = LoadDeep(folder_);
  Queue queue_{model_, 4};
};

TEST_F(Passes, CancelTakesEffectWithinTheLayer) {
  Session session = Start(model_, RandomIds(40, 1));
  hold_at_ = 2;
  const std::jthread canceller([&] {
    held_.acquire();
    session.Cancel();
    resume_.release();
  });
  EXPECT_TRUE(Fails([&] { session.Step(); }, MX_ERROR_CANCELLED));
  EXPECT_EQ(layers_run_, 2);
  EXPECT_EQ(Generate(session, 2), Generate(model_, RandomIds(40, 1), 2));
}

TEST_F(Passes, ACancelBetweenStepsStopsTheNextOneOnly) {
  Session session = Start(model_, RandomIds(3, 1));
  session.Cancel();
  EXPECT_TRUE(Fails([&] { session.Score(RandomIds(2, 2)); }, MX_ERROR_CANCELLED));
  EXPECT_EQ(session.Tokens().size(), 3);
  session.Step();
  session.Cancel();
  session.Append("the");
  EXPECT_NO_THROW(session.Step());
}

TEST_F(Passes, ADeadlineFailsOneStepAndItsBatchMateGoesOn) {
  std::vector<Session> sessions = Sessions(2);
  sessions[0].SetTimeout(5ms);
  plugin_.on_wait = [] {
    std::this_thread::sleep_for(6ms);
    return true;
  };
  queue_.Submit(sessions);
  const Completion late = queue_.Wait().value();
  EXPECT_EQ(late.session, sessions[0].get());
  EXPECT_EQ(late.error.value().code(), MX_ERROR_TIMED_OUT);
  EXPECT_FALSE(queue_.Wait().value().error);
  EXPECT_EQ(model_.GetProfile().Layer(0).tokens, 3);
  sessions[0].SetTimeout(0ms);
  EXPECT_EQ(Generate(sessions[0], 1), Generate(model_, RandomIds(3, 0), 1));
}

TEST_F(Passes, StepsPendingTogetherShareOnePass) {
  std::vector<Session> sessions = Sessions(4);
  hold_at_ = 1;
  queue_.Submit(sessions[0]);
  held_.acquire();
  for (int i = 1; i < 4; ++i) queue_.Submit(sessions[i]);
  EXPECT_FALSE(queue_.Wait(0ms));
  resume_.release();
  int completed = 0;
  while (queue_.Wait()) ++completed;
  EXPECT_EQ(completed, 4);
  EXPECT_EQ(layers_run_, 2 * kLayers);
}

TEST_F(Passes, ASessionInUseIsBusy) {
  Session session = Start(model_, RandomIds(3, 1));
  hold_at_ = 1;
  const std::jthread stepper([&] { session.Step(); });
  held_.acquire();
  EXPECT_TRUE(Fails([&] { session.Append("a"); }, MX_ERROR_BUSY));
  EXPECT_TRUE(Fails([&] { queue_.Submit(session); }, MX_ERROR_BUSY));
  resume_.release();
}

TEST_F(Passes, AFullQueueTakesNoneOfASubmission) {
  std::vector<Session> sessions = Sessions(5);
  EXPECT_TRUE(Fails([&] { queue_.Submit(sessions); }, MX_ERROR_BUSY, {"at most 4"}));
  EXPECT_FALSE(queue_.Wait());
  for (Session& session : sessions) EXPECT_NO_THROW(session.Step());
}

TEST_F(Passes, AFreedSessionIsNeverReported) {
  std::vector<Session> sessions = Sessions(2);
  hold_at_ = 1;
  queue_.Submit(sessions);
  held_.acquire();
  sessions.pop_back();
  resume_.release();
  EXPECT_EQ(queue_.Wait().value().session, sessions[0].get());
  EXPECT_FALSE(queue_.Wait());
}

TEST_F(Passes, FreeingAQueueGivesItsSessionsBack) {
  std::vector<Session> sessions = Sessions(3);
  Queue(model_).Submit(sessions);
  EXPECT_EQ(Generate(sessions[2], 2), Generate(model_, RandomIds(3, 2), 2));
}

TEST(Queues, AShortPromptDoesNotWaitForALongOne) {
  const Model model = Load(TinyFolder(), {.max_batch_tokens = 32});
  std::vector<Session> sessions;
  for (const int length : {400, 40}) sessions.push_back(Start(model, RandomIds(length, 1)));
  const Queue queue(model);
  queue.Submit(sessions);
  EXPECT_EQ(queue.Wait().value().session, sessions[1].get());
}

}  // namespace
}  // namespace mx::test
