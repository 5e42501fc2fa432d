#include <cmath>

#include <rapidcheck/gtest.h>

#include "support/harness.h"

namespace mx::test {
namespace {

Session Traced(const Model& model, std::span<const int32_t> ids) {
  mx_session_options options = MX_INIT(mx_session_options);
  options.trace_routing = 1;
  Session session(model, options);
  session.Append(ids);
  return session;
}

TEST(Capacity, IsCountedForEachSequenceInPositionOrder) {
  TinyCheckpoint checkpoint = TinySwitch(nlohmann::json{{"expert_capacity", 2}});
  for (auto& [name, tensor] : checkpoint.tensors) {
    if (name.find("router") != std::string::npos) std::ranges::fill(tensor.values, 0);
  }
  const TempFolder folder;
  checkpoint.Save(folder);
  const Model model = Load(folder);
  std::vector<Session> sessions;
  for (uint32_t seed : {1, 2}) {
    sessions.push_back(Traced(model, RandomIds(5, seed)));
    sessions.back().EndSource();
    sessions.back().Append(RandomIds(4, seed));
  }
  const Queue queue(model);
  queue.Submit(sessions);
  while (queue.Wait()) continue;

  for (const Session& session : sessions) {
    for (int position = 0; position < 5; ++position) {
      const float weight = position < 2 ? 0.25F : 0;
      EXPECT_THAT(session.Trace(position).ids, testing::ElementsAre(0, 0, -1));
      EXPECT_THAT(session.Trace(position).values, testing::ElementsAre(weight, weight, 0));
      EXPECT_THAT(session.Trace(5 + position).values, testing::ElementsAre(0, 0, 0.25F));
    }
  }
  EXPECT_EQ(model.GetProfile().Layer(0).dropped, 6);
  EXPECT_EQ(model.GetProfile().Layer(2).dropped, 0);
}

TEST(Capacity, ALayerThatDropsEveryTokenAddsNothing) {
  const TempFolder dropping;
  TinySwitch(nlohmann::json{{"expert_capacity", 0}}).Save(dropping);
  TinyCheckpoint checkpoint = TinySwitch();
  for (auto& [name, tensor] : checkpoint.tensors) {
    if (name.starts_with("encoder") && name.find("experts") != std::string::npos) {
      std::ranges::fill(tensor.values, 0);
    }
  }
  const TempFolder silent;
  checkpoint.Save(silent);
  EXPECT_EQ(Generate(Load(dropping), RandomIds(20, 1), 2),
            Generate(Load(silent), RandomIds(20, 1), 2));
}

RC_GTEST_PROP(Capacity, AFactorBoundsTheBusiestExpertOfAPass, (uint32_t seed)) {
  const int64_t tokens = 1 + seed % 60;
  const double factor = (1 + seed / 60 % 6) / 4.0;
  const Model model = Load(TinyFolder(), {.capacity_factor = factor});
  Session session = Traced(model, RandomIds(tokens, seed));
  session.Evaluate();

  const double places = std::ceil(factor * static_cast<double>(tokens) * 2 / 8);
  for (int layer = 0; layer < 2; ++layer) {
    std::array<int, 8> asked{};
    int64_t dropped = 0;
    for (int rank = 0; rank < 2; ++rank) {
      for (int64_t position = 0; position < tokens; ++position) {
        const Ranking trace = session.Trace(position);
        const bool over = ++asked[trace.ids[2 * layer + rank]] > places;
        RC_ASSERT(over == (trace.values[2 * layer + rank] == 0));
        dropped += over ? 1 : 0;
      }
    }
    RC_ASSERT(model.GetProfile().Layer(layer).dropped == dropped);
  }
}

TEST(Capacity, AnAmpleFactorChangesNoBit) {
  EXPECT_EQ(Generate(Load(TinyFolder(), {.capacity_factor = 4}), RandomIds(30, 1), 3),
            Generate(Load(TinyFolder()), RandomIds(30, 1), 3));
}

TEST(Capacity, OptionsThatCannotApplyAreRefused) {
  const auto refused = [](const TempFolder& folder, const test::Setup& setup, const char* part) {
    return Fails([&] { Load(folder, setup); }, MX_ERROR_INVALID_ARGUMENT, {part});
  };
  EXPECT_TRUE(refused(TinyFolder(), {.expert_capacity = 4}, "no encoder"));
  EXPECT_TRUE(refused(TinyFolder(), {.capacity_factor = -1}, "positive"));
  EXPECT_TRUE(refused(TinyFolder(), {.capacity_factor = NAN}, "positive"));
  EXPECT_TRUE(refused(TinySwitchFolder(), {.expert_capacity = 4, .capacity_factor = 1}, "both"));
}

}  // namespace
}  // namespace mx::test
