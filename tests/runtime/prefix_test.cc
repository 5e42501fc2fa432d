// KV pages that sessions share, and how they share a pass and memory.
#include <future>

#include "support/harness.h"
#include "support/test_plugin.h"

namespace mx::test {
namespace {

using Ids = std::vector<int32_t>;

constexpr int64_t kPage = 64;

int64_t PageBytes(const Model& model) { return kPage * model.Info().kv_bytes_per_token; }

int64_t LimitForPages(const TempFolder& folder, const Setup& setup, int64_t pages) {
  const Model model = Load(folder, setup);
  return model.Info().weight_bytes + model.Info().workspace_bytes + pages * PageBytes(model);
}

Ids Joined(std::span<const int32_t> start, const Ids& rest) {
  Ids ids(start.begin(), start.end());
  ids.insert(ids.end(), rest.begin(), rest.end());
  return ids;
}

int64_t ReusedFor(const Model& model, const Ids& prompt,
                  const mx_session_options& options = MX_INIT(mx_session_options)) {
  Session session(model, options);
  session.Append(prompt);
  session.Evaluate();
  return session.Info().reused_tokens;
}

class Prefixes : public testing::Test {
 protected:
  const Model sharing_ = Load(TinyFolder(), {.prefix_cache_bytes = 0});
  const Model plain_ = Load(TinyFolder());
  const Ids prompt_ = RandomIds(230, 1);
};

TEST_F(Prefixes, ASecondSessionRunsOnlyWhatDiffers) {
  EXPECT_EQ(ReusedFor(sharing_, prompt_), 0);
  for (const int64_t common : {229, 200, 192, 128, 100, 20}) {
    const Ids other = Joined(std::span(prompt_).first(common), {kBos, kBos});
    sharing_.ResetStatistics();
    Session session = Start(sharing_, other);
    EXPECT_TRUE(Generate(session, 3) == Generate(plain_, other, 3)) << common;
    EXPECT_EQ(session.Info().reused_tokens, common);
    EXPECT_EQ(sharing_.GetProfile().Layer(0).tokens, 2 + 2);
  }
  EXPECT_EQ(ReusedFor(sharing_, prompt_), 229);  // the last token gives the logits
}

TEST_F(Prefixes, GeneratedTokensAreReusedToo) {
  Session session = Start(sharing_, RandomIds(3, 1));
  Generate(session, 140);
  EXPECT_EQ(ReusedFor(sharing_, Joined(session.Tokens(), {})), 128);
}

TEST_F(Prefixes, SessionsThatStartTogetherRunTheirPrefixOnce) {
  std::vector<Session> sessions;
  sessions.reserve(8);
  for (int i = 0; i < 8; ++i)
    sessions.push_back(Start(sharing_, Joined(prompt_, {Letter('a') + i})));
  const Queue queue(sharing_);
  queue.Submit(sessions);
  while (const auto done = queue.Wait()) ASSERT_FALSE(done->error);
  EXPECT_LT(sharing_.GetProfile().Layer(0).tokens, 231 + 7 * kPage);
  for (int i = 0; i < 8; ++i) {
    Bits bits;
    AppendBits(sessions[i].Logits(), bits);
    EXPECT_TRUE(bits == Generate(plain_, Joined(prompt_, {Letter('a') + i}), 1));
  }
}

TEST_F(Prefixes, TenantsAreKeptApart) {
  mx_session_options options = MX_INIT(mx_session_options);
  for (const char* tenant : {"", "a", "ab", "b"}) {
    options.tenant = tenant;
    EXPECT_EQ(ReusedFor(sharing_, prompt_, options), 0) << tenant;
    EXPECT_EQ(ReusedFor(sharing_, prompt_, options), 229) << tenant;
  }
  const std::string too_long(257, 'a');
  options.tenant = too_long.c_str();
  EXPECT_TRUE(Fails([&] { Session(sharing_, options); }, MX_ERROR_INVALID_ARGUMENT, {"256"}));
}

TEST_F(Prefixes, TracesAndScoresCoverEveryToken) {
  ReusedFor(sharing_, prompt_);
  mx_session_options options = MX_INIT(mx_session_options);
  options.trace_routing = 1;
  std::array traced = {Session(sharing_, options), Session(plain_, options)};
  for (Session& session : traced) {
    session.Append(prompt_);
    session.Evaluate();
  }
  EXPECT_EQ(traced[0].Trace(5).ids, traced[1].Trace(5).ids);
  EXPECT_EQ(traced[0].Fork().Trace(5).values, traced[1].Trace(5).values);

  const std::span<const int32_t> ids = prompt_;
  Session scoring = Start(sharing_, ids.first(100));
  EXPECT_EQ(scoring.Score(ids.subspan(100)), Start(plain_, ids.first(100)).Score(ids.subspan(100)));
  EXPECT_EQ(scoring.Info().reused_tokens, 99);
}

TEST_F(Prefixes, NothingIsSharedThatDependsOnMore) {
  for (const Model& model : {Load(TinySwitchFolder(), {.prefix_cache_bytes = 0}),
                             Load(TinyFolder(), {.capacity_factor = 1, .prefix_cache_bytes = 0})}) {
    ReusedFor(model, prompt_);
    EXPECT_EQ(ReusedFor(model, prompt_), 0);
    EXPECT_EQ(model.Usage().kv_bytes, 0);
  }
}

TEST_F(Prefixes, TheCacheKeepsTheLatestWithinItsBound) {
  const int64_t bound = 5 * PageBytes(plain_);
  const Model model = Load(TinyFolder(), {.prefix_cache_bytes = bound});
  for (const int seed : {1, 2, 1, 3}) {
    ReusedFor(model, RandomIds(129, seed));
    EXPECT_LE(model.Usage().kv_bytes, bound);
  }
  EXPECT_EQ(ReusedFor(model, RandomIds(129, 1)), 128);
  EXPECT_EQ(ReusedFor(model, RandomIds(129, 2)), 64);
  ReusedFor(model, RandomIds(500, 4));
  EXPECT_EQ(ReusedFor(model, RandomIds(500, 4)), 5 * kPage);
  EXPECT_EQ(model.Usage().prefix_cache_bytes, bound);
}

TEST_F(Prefixes, TheCacheGivesWayToSessions) {
  const Model model = Load(TinyFolder(), {.memory_limit = LimitForPages(TinyFolder(), {}, 4),
                                          .devices = kNoDisk,
                                          .prefix_cache_bytes = 0});
  for (const int seed : {1, 2, 2, 3}) {
    const Ids prompt = RandomIds(230, seed);
    EXPECT_TRUE(Generate(model, prompt, 3) == Generate(plain_, prompt, 3));
    EXPECT_GE(model.Usage().prefix_cache_bytes, 3 * PageBytes(model));
  }
}

TEST_F(Prefixes, ASlidingWindowStillBoundsMemory) {
  const TempFolder folder;
  TinyMixtral(nlohmann::json{{"sliding_window", 8}}).Save(folder);
  test::Setup setup = {.max_batch_tokens = 16, .devices = kNoDisk, .prefix_cache_bytes = 0};
  setup.memory_limit = LimitForPages(folder, setup, 2);
  const Ids prompt = RandomIds(600, 1);
  EXPECT_TRUE(Generate(Load(folder, setup), prompt, 2) == Generate(Load(folder), prompt, 2));
}

TEST_F(Prefixes, ADevicesNanDoesNotReachLaterSessions) {
  TestPlugin plugin;
  const Model model =
      Load(TinyFolder(), {.max_batch_tokens = 128, .devices = "test:0", .prefix_cache_bytes = 0});
  bool spoil = true;
  plugin.tamper = [&](const mx_backend_batch& batch) {
    if (std::exchange(spoil, false)) batch.output[0] = NAN;
  };
  EXPECT_TRUE(Fails([&] { Generate(model, prompt_, 1); }, MX_ERROR_NUMERIC));
  EXPECT_NO_THROW(Generate(model, prompt_, 1));
}

// Whatever sessions do to shared pages, each gives the bits of one that shares nothing.
TEST(SameBitsWhenSharing, ThroughRandomForksRewindsAndRestores) {
  for (const auto& [window, kv, pages] :
       {std::tuple(5000, MX_KV_F16, 0), std::tuple(70, MX_KV_Q8, 4), std::tuple(9, MX_KV_F32, 0)}) {
    const TempFolder folder;
    TinyMixtral(nlohmann::json{{"sliding_window", window}}).Save(folder);
    const Model plain = Load(folder, {.kv = kv, .threads = 1});
    const Model model = Load(folder, {.kv = kv,
                                      .threads = 1,
                                      .max_batch_tokens = 100,
                                      .prefix_cache_bytes = pages * PageBytes(plain)});
    const Ids text = RandomIds(200, 1);
    std::mt19937 random(window);
    std::vector<Session> sessions;
    sessions.reserve(3);
    for (int i = 0; i < 3; ++i) sessions.push_back(Start(model, std::span(text).first(90)));
    for (int turn = 0; turn < 30; ++turn) {
      Session& session = sessions[random() % 3];
      Session& other = sessions[random() % 3];
      if (turn % 5 == 0) session = Start(model, std::span(text).first(1 + random() % 200));
      if (turn % 5 == 1) session = other.Fork();
      if (turn % 5 == 2)
        session.Rewind(1 + static_cast<int64_t>(random() % session.Tokens().size()));
      if (turn % 5 == 3) session.Append(RandomIds(static_cast<int64_t>(random() % 40), turn));
      if (turn % 5 == 4) {
        other.Save(folder / "saved");
        session.Restore(folder / "saved");
      }
      for (Session* checked : {&session, &other}) {
        const Bits expected = Generate(plain, checked->Tokens(), 1);
        ASSERT_TRUE(Generate(*checked, 1) == expected) << window << ", turn " << turn;
      }
    }
  }
}

TEST_F(Prefixes, ThreadsShareForkAndSaveAtOnce) {
  const Model model = Load(TinyFolder(), {.prefix_cache_bytes = 5 * PageBytes(plain_)});
  const TempFolder folder;
  const auto work = [&](int thread) {
    const Ids prompt = Joined(std::span(prompt_).first(100 + 30 * thread), {kBos});
    const Bits expected = Generate(plain_, prompt, 2);
    for (int round = 0; round < 3; ++round) {
      Session session = Start(model, prompt);
      session.Evaluate();
      Session fork = session.Fork();
      auto parent = std::async(std::launch::async, [&] { return Generate(session, 2); });
      fork.Save(folder / std::to_string(thread));
      fork.Restore(folder / std::to_string(thread));
      EXPECT_TRUE(Generate(fork, 2) == expected);
      EXPECT_TRUE(parent.get() == expected);
    }
  };
  std::vector<std::future<void>> threads(4);
  for (int i = 0; i < 4; ++i) threads[i] = std::async(std::launch::async, work, i);
  for (auto& thread : threads) thread.get();
}

TEST(Forks, TakeOnePageEachWhenTheyDiffer) {
  for (const TempFolder* folder : {&TinyFolder(), &TinySwitchFolder()}) {
    const Model model = Load(*folder);
    std::optional<Session> session = Start(model, RandomIds(200, 1));
    session->Step();
    const int64_t bytes = model.Usage().kv_bytes;
    Session fork = session->Fork();
    EXPECT_EQ(model.Usage().kv_bytes, bytes);
    EXPECT_EQ(model.Usage().sessions, 2);
    const Bits expected = Generate(*session, 5);
    EXPECT_EQ(model.Usage().kv_bytes, bytes + PageBytes(model));
    session.reset();
    EXPECT_TRUE(Generate(fork, 5) == expected);
    EXPECT_EQ(model.Usage().kv_bytes, bytes);
  }
}

TEST(Forks, DrawAlikeOnlyWithASeed) {
  const Model model = Load(TinyFolder());
  for (const int64_t seed : {0, 7}) {
    Session session = Start(model, RandomIds(3, 1));
    mx_sampling sampling = MX_INIT(mx_sampling);
    sampling.temperature = 2;
    sampling.seed = seed;
    session.SetSampling(sampling);
    session.Step();
    Session fork = session.Fork();
    EXPECT_EQ(Generate(fork, 12) == Generate(session, 12), seed != 0);
  }
}

TEST(FairBatching, ALongPromptRunsInSmallChunksBesideAStream) {
  TestPlugin plugin;
  const Model model = Load(TinyFolder(), {.devices = "test:0"});
  std::vector<int64_t> passes;  // the rows of each, in the first layer
  plugin.tamper = [&](const mx_backend_batch& batch) {
    int64_t choices = 0;
    for (const mx_backend_task& task : std::span(batch.tasks, batch.task_count))
      choices += task.row_count;
    if (choices > 2) passes.push_back(choices / 2);  // the last layer runs one row at most
  };
  std::vector<Session> sessions;
  sessions.push_back(Start(model, RandomIds(1000, 1)));
  sessions.push_back(Start(model, RandomIds(1, 2)));
  const Queue queue(model);
  queue.Submit(sessions);
  EXPECT_EQ(queue.Wait().value().session, sessions[1].get());
  EXPECT_EQ(queue.Wait().value().session, sessions[0].get());
  // Once the stream has gone, passes are full again.
  EXPECT_THAT(passes, testing::ElementsAre(130, 129, 512, 230));
}

TEST(FairBatching, APromptThatCannotFitTakesNothingFromOthers) {
  const test::Setup setup = {.max_batch_tokens = 64};
  const Model model = Load(TinyFolder(), {.max_batch_tokens = 64,
                                          .memory_limit = LimitForPages(TinyFolder(), setup, 5),
                                          .devices = kNoDisk,
                                          .prefix_cache_bytes = 0});
  const Model roomy = Load(TinyFolder());
  std::optional<Session> stream = Start(model, RandomIds(60, 1));
  stream->Evaluate();
  Session large = Start(model, RandomIds(300, 2));
  EXPECT_TRUE(Fails([&] { large.Step(); }, MX_ERROR_OUT_OF_MEMORY, {"KV cache"}));
  EXPECT_EQ(model.Usage().kv_bytes, PageBytes(model));
  EXPECT_TRUE(Generate(*stream, 80) == Generate(roomy, RandomIds(60, 1), 80));
  stream.reset();
  EXPECT_TRUE(Generate(large, 2) == Generate(roomy, RandomIds(300, 2), 2));
}

TEST(Q8Cache, IsCloseToF32InAboutAQuarterOfTheMemory) {
  for (const TinyCheckpoint& checkpoint : WithWideHeads()) {
    const TempFolder folder;
    checkpoint.Save(folder);
    const Model narrow = Load(folder, {.kv = MX_KV_Q8});
    const Model exact = Load(folder, {.kv = MX_KV_F32});
    EXPECT_LT(PageBytes(narrow), PageBytes(exact) / 3);
    std::vector<float> errors = Start(narrow, RandomIds(70, 1)).Score(RandomIds(150, 2));
    const std::vector<float> expected = Start(exact, RandomIds(70, 1)).Score(RandomIds(150, 2));
    for (size_t i = 0; i < errors.size(); ++i) errors[i] = std::abs(errors[i] - expected[i]);
    // The median, since rounding can tip a router's choice.
    std::ranges::sort(errors);
    EXPECT_THAT(errors[75], testing::AllOf(testing::Gt(0), testing::Lt(0.01)));
  }
}

TEST(Q8Cache, ANanSpoilsNothingBeforeIt) {
  TinyMixtral damaged;
  damaged.tensors["model.embed_tokens.weight"].values[0] = NAN;
  const TempFolder folder;
  damaged.Save(folder);
  const Model model = Load(folder, {.kv = MX_KV_Q8, .max_batch_tokens = 40});
  Session session = Start(model, Joined(Joined(RandomIds(20, 1), {0}), RandomIds(70, 2)));
  EXPECT_TRUE(Fails([&] { session.Step(); }, MX_ERROR_NUMERIC));
  session.Rewind(20);
  EXPECT_TRUE(Generate(session, 2) == Generate(model, RandomIds(20, 1), 2));
}

}  // namespace
}  // namespace mx::test
