// Sessions on a model with an encoder.
#include <rapidcheck/gtest.h>

#include "support/harness.h"
#include "support/test_plugin.h"

namespace mx::test {
namespace {

using testing::ElementsAre;
using testing::ElementsAreArray;

std::vector<int32_t> TokensOf(const Session& session) {
  return {session.Tokens().begin(), session.Tokens().end()};
}

// Steps the sessions together, and gives the bits of each one's logits.
std::vector<Bits> GenerateTogether(const Model& model, std::vector<Session>& sessions, int steps) {
  const Queue queue(model);
  std::vector<Bits> bits(sessions.size());
  for (int step = 0; step < steps; ++step) {
    queue.Submit(sessions);
    while (const std::optional<Completion> done = queue.Wait()) {
      if (done->error) throw Error(*done->error);
    }
    for (size_t i = 0; i < sessions.size(); ++i) AppendBits(sessions[i].Logits(), bits[i]);
  }
  return bits;
}

RC_GTEST_PROP(SameBitsWithAnEncoder, UnderAnyBatchChunkingThreadsAndMap, (uint32_t seed)) {
  std::mt19937 random(seed);
  const auto weights = static_cast<mx_weights>(random() % 3);
  const Model alone = Load(TinySwitchFolder(), {.weights = weights, .threads = 1});
  ExpertMap map;
  for (int32_t layer : {1, 3, 5}) {
    for (int32_t expert = 0; expert < 4; ++expert) {
      map.Place({{layer}}, {{expert}}, std::array{"cpu:0", "cpu:1", "cpu:0,cpu:1"}[random() % 3]);
    }
  }
  const Model shared =
      Load(TinySwitchFolder(), {.weights = weights,
                                .threads = 3,
                                .max_batch_tokens = static_cast<int32_t>(1 + random() % 150),
                                .devices = "cpu:0,cpu:1",
                                .map = map.get()});
  std::vector<Session> sessions;
  std::vector<Bits> expected;
  for (int i = 0; i < 4; ++i) {
    const std::vector<int32_t> source = RandomIds(1 + static_cast<int>(random() % 90), random());
    expected.push_back(Generate(alone, source, 3));
    sessions.push_back(Start(shared, source));
  }
  RC_ASSERT(GenerateTogether(shared, sessions, 3) == expected);
}

TEST(SameBitsWithAnEncoder, WhetherOrNotZeroColumnsAreSkipped) {
  // One wide embedding column makes most of every expert's units negative for some tokens only.
  TinyCheckpoint checkpoint = TinySwitch();
  for (auto& [name, tensor] : checkpoint.tensors) {
    const bool table = name == "shared.weight";
    for (int64_t row = 0; (table || name.ends_with("wi.weight")) && row < tensor.shape[0]; ++row) {
      tensor.values[row * tensor.shape[1]] = table ? (row % 2 == 0 ? 9.0F : 0.0F) : -0.3F;
    }
  }
  const TempFolder folder;
  checkpoint.Save(folder);
  const std::vector<int32_t> ids = RandomIds(60, 1);
  Session together = Start(Load(folder), RandomIds(9, 2));
  Session singly = Start(Load(folder, {.max_batch_tokens = 1}), RandomIds(9, 2));
  EXPECT_EQ(together.Score(ids), singly.Score(ids));
}

TEST(Encoder, TextEndsWithEosAndIdsDoNot) {
  const Model model = Load(TinySwitchFolder());
  Session text(model);
  text.Append("a", MX_TEXT_NO_BOS);
  text.Append("b");
  text.Evaluate();
  Session ids = Start(model, std::vector{Letter('b')});
  ids.Evaluate();
  EXPECT_THAT(TokensOf(text), ElementsAre(testing::_, Letter('b'), kEos, 0));
  EXPECT_THAT(TokensOf(ids), ElementsAre(Letter('b'), 0));
}

TEST(Encoder, InputAfterTheSourceGoesToTheDecoder) {
  const Model model = Load(TinySwitchFolder());
  Session stepped = Start(model, RandomIds(70, 1));
  Generate(stepped, 5);
  Session forced = Start(model, RandomIds(70, 1));
  forced.EndSource();
  forced.Append(stepped.Tokens().last(5));
  EXPECT_EQ(Generate(forced, 3), Generate(stepped, 3));
  EXPECT_TRUE(Fails([&] { forced.EndSource(); }, MX_ERROR_INVALID_ARGUMENT, {"already"}));
}

TEST(Encoder, RewindingIntoTheSourceOpensIt) {
  const Model model = Load(TinySwitchFolder());
  const std::vector<int32_t> source = RandomIds(80, 1);
  Session session = Start(model, std::span(source).first(70));
  const Bits shorter = Generate(session, 4);
  session.Rewind(71);
  EXPECT_EQ(Generate(session, 4), shorter);
  session.Rewind(60);
  session.Append(std::span(source).subspan(60));
  EXPECT_EQ(Generate(session, 4), Generate(model, source, 4));
}

TEST(Encoder, AStepThatFailsLeavesTheSourceOpen) {
  const Model model = Load(TinySwitchFolder(), {.context_length = 12});
  const std::vector<int32_t> source = RandomIds(11, 1);
  Session session = Start(model, source);
  EXPECT_TRUE(Fails([&] { session.Step(); }, MX_ERROR_CONTEXT_FULL));
  session.Rewind(5);
  session.Cancel();
  EXPECT_TRUE(Fails([&] { session.Step(); }, MX_ERROR_CANCELLED));
  EXPECT_TRUE(Fails([&] { session.Score(std::vector{-1}); }, MX_ERROR_INVALID_ARGUMENT));
  std::vector<Session> both;
  both.push_back(std::move(session));
  both.emplace_back(model);
  EXPECT_TRUE(Fails([&] { Queue(model).Submit(both); }, MX_ERROR_INVALID_ARGUMENT, {"empty"}));
  Queue(model).Submit(both[0]);
  EXPECT_THAT(TokensOf(both[0]), ElementsAreArray(source.data(), 5));
  EXPECT_EQ(Generate(both[0], 2), Generate(model, std::span(source).first(5), 2));
}

TEST(Encoder, ASourcePastTheMemoryLimitFailsAlone) {
  const Model model = Load(TinySwitchFolder(),
                           {.max_batch_tokens = 16, .memory_limit = 4 << 20, .devices = kNoDisk});
  Session session = Start(model, RandomIds(2500, 1));
  EXPECT_TRUE(Fails([&] { session.Step(); }, MX_ERROR_OUT_OF_MEMORY, {"2500 tokens"}));
  session.Rewind(40);
  EXPECT_EQ(Generate(session, 2), Generate(model, RandomIds(40, 1), 2));
}

TEST(Encoder, AnEmbeddingLeavesTheSessionAsItIs) {
  const Model model = Load(TinySwitchFolder());
  Session session = Start(model, RandomIds(70, 1));
  const std::vector<float> rows = session.Embed(MX_POOLING_NONE);
  EXPECT_EQ(std::ssize(rows), 70 * model.Info().hidden_size);
  EXPECT_EQ(Generate(session, 3), Generate(model, RandomIds(70, 1), 3));
  EXPECT_EQ(session.Embed(MX_POOLING_NONE), rows);
  EXPECT_TRUE(Fails([&] { Session(model).Embed(); }, MX_ERROR_INVALID_ARGUMENT, {"empty"}));
  EXPECT_TRUE(Fails([&] { Start(Load(TinyFolder()), RandomIds(3, 1)).Embed(); },
                    MX_ERROR_UNSUPPORTED, {"no encoder"}));
}

TEST(Encoder, MapsAndProfilesNumberDenseLayersToo) {
  const TestPlugin plugin;
  const Model model = Load(TinySwitchFolder(), {.kv = MX_KV_F32, .devices = "cpu:0,test:0"});
  const auto score = [&] { return Start(model, RandomIds(9, 1)).Score(RandomIds(9, 2)); };
  const std::vector<float> before = score();
  ExpertMap map;
  map.Place({}, {}, "cpu:0");
  map.Place({{0, 1, 2, 3}}, {}, "test:0");
  model.SetExpertMap(map);
  EXPECT_THAT(score(), testing::Pointwise(testing::FloatNear(1e-4), before));
  EXPECT_EQ(model.GetExpertMap().Lookup(3, 0), "test:0");
  EXPECT_EQ(model.GetExpertMap().Lookup(5, 0), "cpu:0");
  EXPECT_EQ(model.GetExpertMap().Lookup(4, 0), "");

  const Profile profile = Profile::Parse(model.GetProfile().Serialize(MX_FORMAT_BINARY));
  EXPECT_EQ(profile.Layer(2).layer, 5);
  model.SetExpertMap(profile.PlanExpertMap().map);
  map.Place({{4}}, {}, "cpu:0");
  EXPECT_TRUE(
      Fails([&] { model.SetExpertMap(map); }, MX_ERROR_INVALID_ARGUMENT, {"dense", "1, 3, 5"}));
}

}  // namespace
}  // namespace mx::test
