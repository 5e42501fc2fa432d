// Ranks as threads of one process, so that the sanitizers see them. tests/ranks has processes.
#include "support/ranks.h"

#include <barrier>
#include <future>

#include "support/test_plugin.h"

namespace mx::test {
namespace {

ExpertMap RandomRankMap(uint32_t seed, int ranks) {
  std::mt19937 random(seed);
  const auto device = [&] { return "rank:" + std::to_string(random() % ranks) + "/cpu:0"; };
  ExpertMap map;
  for (int32_t expert = 0; expert < 4; ++expert) {
    map.Place({}, {{expert}}, random() % 3 == 0 ? device() + "," + device() : device());
  }
  return map;
}

TEST(Ranks, GiveTheBitsOfOneProcessWhileMapsChange) {
  for (const TempFolder* folder : {&TinyFolder(), &TinySwitchFolder()}) {
    const Model alone = Load(*folder, {.weights = MX_WEIGHTS_Q8});
    RunRanks(3, [&](const mx_rank_options& ranks) {
      const Model model =
          Load(*folder, {.weights = MX_WEIGHTS_Q8, .threads = 1 + ranks.rank % 2, .ranks = &ranks});
      std::future<void> mover = std::async(std::launch::async, [&] {
        for (uint32_t seed = 0; seed < 8; ++seed) model.SetExpertMap(RandomRankMap(seed, 3));
      });
      // The last rank has no sessions.
      for (int round = 0; round < 4 && ranks.rank < 2; ++round) {
        const std::vector<int32_t> prompt = RandomIds(5 + 30 * ranks.rank, round);
        EXPECT_EQ(Generate(model, prompt, 4), Generate(alone, prompt, 4));
      }
      mover.get();
      model.WaitForRanks();
    });
  }
}

TEST(Ranks, ShareTheExpertsAndCanBePlannedFor) {
  RunRanks(3, [&](const mx_rank_options& ranks) {
    const Model model = Load(TinyFolder(), {.ranks = &ranks});
    EXPECT_EQ(model.Info().rank, ranks.rank);
    EXPECT_THAT(model.Devices(), testing::ElementsAre(testing::Field(&mx_device_info::experts, 6),
                                                      testing::Field(&mx_device_info::experts, 6),
                                                      testing::Field(&mx_device_info::experts, 4)));
    Generate(model, RandomIds(60, 1), 1);
    EXPECT_GT(model.GetProfile().Device((ranks.rank + 1) % 3).rows, 0);
    mx_plan_options options = MX_INIT(mx_plan_options);
    options.devices = "rank:0/cpu:0,rank:2/cpu:0";
    const ExpertMap planned = model.GetProfile().PlanExpertMap(options).map;
    EXPECT_THAT(planned.Lookup(1, 1), testing::Not(testing::HasSubstr("rank:1")));
    model.WaitForRanks();
  });
}

TEST(Ranks, RefuseDifferentModelsWeightsOrMaps) {
  TinyMixtral changed;
  for (float& value : changed.tensors["model.layers.1.block_sparse_moe.experts.7.w2.weight"].values)
    value *= 2;
  const TempFolder other;
  changed.Save(other);
  RunRanks(3, [&](const mx_rank_options& ranks) {
    const bool odd = ranks.rank == 2;
    const ExpertMap map = RandomRankMap(odd ? 1 : 2, 3);
    const auto refused = [&](const TempFolder& folder, test::Setup setup, const char* cause) {
      setup.ranks = &ranks;
      return Fails([&] { Load(folder, setup); }, MX_ERROR_INVALID_ARGUMENT, {cause});
    };
    EXPECT_TRUE(refused(odd ? other : TinyFolder(), {}, "ranks 0 and 2 differ in their model"));
    EXPECT_TRUE(refused(TinyFolder(), {.weights = odd ? MX_WEIGHTS_Q4 : MX_WEIGHTS_Q8}, "\"q4\""));
    EXPECT_TRUE(refused(TinyFolder(), {.map = map.get()}, "another expert map"));
  });
}

TEST(Ranks, AMapThatFailsOnOneRankChangesNone) {
  TestPlugin plugin;
  plugin.on_load = [] { return false; };
  const Bits expected = Generate(Load(TinyFolder()), RandomIds(9, 1), 2);
  RunRanks(2, [&](const mx_rank_options& ranks) {
    ExpertMap start;
    start.Place({}, {}, "rank:0/cpu:0");
    const Model model =
        Load(TinyFolder(), {.devices = "cpu:0,test:0", .map = start.get(), .ranks = &ranks});
    const std::string before = model.GetExpertMap().Serialize(MX_FORMAT_JSON);
    const auto set = [&](const char* devices) {
      ExpertMap map;
      map.Place({}, {}, devices);
      model.SetExpertMap(map);
    };
    EXPECT_TRUE(Fails([&] { set("rank:1/test:0"); }, MX_ERROR_DEVICE, {"load"}));
    EXPECT_TRUE(Fails([&] { set(ranks.rank == 0 ? "rank:0/cpu:0" : "rank:1/cpu:0"); },
                      MX_ERROR_INVALID_ARGUMENT, {"another expert map"}));
    EXPECT_TRUE(Fails([&] { set("cpu:0"); }, MX_ERROR_INVALID_ARGUMENT, {"rank:1/cpu:0"}));
    EXPECT_EQ(model.GetExpertMap().Serialize(MX_FORMAT_JSON), before);
    EXPECT_EQ(Generate(model, RandomIds(9, 1), 2), expected);
    model.WaitForRanks();
  });
}

TEST(Ranks, ADeviceThatFailsOnAnotherRankFailsOnlyThatStep) {
  TestPlugin plugin;
  std::atomic<bool> works = false;
  plugin.on_wait = [&] { return works.load(); };
  RunRanks(2, [&](const mx_rank_options& ranks) {
    ExpertMap map;
    map.Place({}, {}, "rank:1/test:0");
    const Model model =
        Load(TinyFolder(),
             {.devices = ranks.rank == 1 ? "test:0" : "cpu:0", .map = map.get(), .ranks = &ranks});
    if (ranks.rank == 0) {
      Session session = Start(model, RandomIds(4, 1));
      EXPECT_TRUE(Fails([&] { session.Step(); }, MX_ERROR_DEVICE, {"rank 1: test:0 failed"}));
      works = true;
      EXPECT_EQ(Generate(session, 2), Generate(model, RandomIds(4, 1), 2));
    }
    model.WaitForRanks();
  });
}

TEST(Ranks, OneThatLeavesEarlyFailsTheOthers) {
  std::barrier loaded(3);
  RunRanks(3, [&](const mx_rank_options& ranks) {
    std::optional<Model> model = Load(TinyFolder(), {.ranks = &ranks});
    loaded.arrive_and_wait();
    if (ranks.rank == 2) model.reset();
    loaded.arrive_and_wait();
    if (!model) return;
    EXPECT_TRUE(Fails([&] { Generate(*model, RandomIds(20, 1), 1); }, MX_ERROR_DEVICE, {"rank"}));
    EXPECT_TRUE(Fails([&] { model->SetExpertMap(ExpertMap()); }, MX_ERROR_DEVICE, {"rank"}));
    EXPECT_TRUE(Fails([&] { model->WaitForRanks(); }, MX_ERROR_DEVICE, {"rank"}));
  });
}

TEST(Ranks, OneThatNeverComesOrNeverSetsTheMapIsNamed) {
  RunRanks(2, [&](mx_rank_options ranks) {
    ranks.timeout_milliseconds = 1000;
    {
      const Model model = Load(TinyFolder(), {.ranks = &ranks});
      EXPECT_TRUE(ranks.rank == 0
                      ? Fails([&] { model.SetExpertMap(ExpertMap()); }, MX_ERROR_DEVICE,
                              {"rank 1 did not answer"})
                      : Fails([&] { model.WaitForRanks(); }, MX_ERROR_DEVICE, {"rank 0"}));
    }
    ranks.count = 3;
    EXPECT_TRUE(Fails([&] { Load(TinyFolder(), {.ranks = &ranks}); }, MX_ERROR_DEVICE,
                      {"rank 2 of 3 did not join"}));
  });
}

TEST(Ranks, BadOptionsAreRefused) {
  const auto refused = [](int rank, int count, const char* interface, mx_code code,
                          const char* cause) {
    const TempFolder folder;
    const std::string path = folder.path();
    const mx_rank_options ranks = {sizeof ranks, rank, count, path.c_str(), interface, 0};
    return Fails([&] { Load(TinyFolder(), {.ranks = &ranks}); }, code, {cause});
  };
  EXPECT_TRUE(refused(2, 2, nullptr, MX_ERROR_INVALID_ARGUMENT, "no rank 2"));
  EXPECT_TRUE(refused(0, 65, nullptr, MX_ERROR_INVALID_ARGUMENT, "1 to 64"));
  EXPECT_TRUE(refused(0, 2, "no-such-card", MX_ERROR_DEVICE, "no-such-card"));
}

}  // namespace
}  // namespace mx::test
