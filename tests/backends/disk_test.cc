// Experts that stay on disk, and the memory budget that sends them there.
#include <atomic>
#include <filesystem>
#include <thread>

#include "support/harness.h"

namespace mx::test {
namespace {

class Disk : public testing::Test {
 protected:
  Disk() { TinyMixtral(nlohmann::json{{"intermediate_size", 700}}).Save(folder_); }

  static mx_device_statistics StatisticsOf(const Model& model) {
    const Profile profile = model.GetProfile();
    const mx_device_statistics last = profile.Device(profile.Info().devices - 1);
    EXPECT_STREQ(last.name, "disk");
    return last;
  }

  Bits Expected(int64_t prompt, int steps, mx_weights weights = MX_WEIGHTS_STORED) {
    return Generate(Load(folder_, {.weights = weights}), RandomIds(prompt, 1), steps);
  }

  TempFolder folder_;
};

TEST_F(Disk, AnyBudgetFromTheMinimumUpGivesTheSameBits) {
  for (const mx_weights weights : {MX_WEIGHTS_STORED, MX_WEIGHTS_Q4}) {
    const mx_model_info info = Load(folder_, {.weights = weights}).Info();
    const Bits expected = Expected(30, 6, weights);
    for (const int64_t more : {int64_t{0}, info.weight_bytes / 3, info.weight_bytes}) {
      const Model model =
          Load(folder_, {.weights = weights, .memory_limit = info.minimum_memory_bytes + more});
      EXPECT_EQ(Generate(model, RandomIds(30, 1), 6), expected) << more;
    }
  }
}

TEST_F(Disk, ATinyBudgetIsToldOneThatWorks) {
  const int64_t megabytes = (Load(folder_).Info().minimum_memory_bytes + (1 << 20) - 1) >> 20;
  EXPECT_TRUE(Fails([&] { Load(folder_, {.memory_limit = 100'000}); }, MX_ERROR_OUT_OF_MEMORY,
                    {"needs", "it takes " + std::to_string(megabytes) + "M"}));
}

TEST_F(Disk, APromptReadsEachExpertOnceAndTheCacheKeepsIt) {
  const Model model = Load(folder_, {.devices = "disk"});
  const mx_model_info info = model.Info();
  Generate(model, RandomIds(200, 1), 1);
  const mx_device_statistics first = StatisticsOf(model);
  EXPECT_EQ(first.cache_hits, 0);
  EXPECT_GE(first.cache_misses, info.experts);
  EXPECT_EQ(first.bytes_read, first.cache_misses * 3 * info.hidden_size * info.ffn_size * 4);

  model.ResetStatistics();
  Generate(model, RandomIds(200, 1), 1);
  EXPECT_GT(StatisticsOf(model).cache_hits, 0);
  EXPECT_EQ(StatisticsOf(model).bytes_read, 0);
}

TEST_F(Disk, TheCacheGivesWayToSessions) {
  const mx_model_info info = Load(folder_).Info();
  const int64_t spare = info.weight_bytes / 2;
  const Model model = Load(folder_, {.memory_limit = info.minimum_memory_bytes + spare});
  Generate(model, RandomIds(50, 1), 8);
  ASSERT_GT(StatisticsOf(model).cache_hits, 0);
  std::vector<Session> sessions;
  for (int64_t page = 0; page < spare / (64 * info.kv_bytes_per_token); ++page) {
    sessions.push_back(Start(model, RandomIds(1, page)));
    sessions.back().Step();
  }
  EXPECT_EQ(Generate(model, RandomIds(9, 1), 3), Expected(9, 3));
}

TEST_F(Disk, AFailedReadFailsOnlyItsStep) {
  const Bits expected = Expected(9, 3);
  const Model model = Load(folder_, {.devices = "disk=1M"});
  Session session = Start(model, RandomIds(9, 1));
  const std::string path = folder_ / "model.safetensors";
  const std::string whole = folder_.Read("model.safetensors");
  const auto written = std::filesystem::last_write_time(path);
  std::filesystem::resize_file(path, whole.size() / 3);
  EXPECT_TRUE(Fails([&] { session.Step(); }, MX_ERROR_IO, {"model.safetensors"}));
  folder_.Write("model.safetensors", whole);
  std::filesystem::last_write_time(path, written);
  EXPECT_EQ(Generate(session, 3), expected);
}

TEST_F(Disk, ExpertsMoveOnAndOffItWhileOthersGenerate) {
  const Bits expected = Expected(9, 5);
  const Model model = Load(folder_, {.devices = "cpu:0,disk=2M"});
  std::atomic<bool> done = false;
  std::jthread mover([&] {
    for (int32_t round = 0; !done; ++round) {
      ExpertMap map;
      map.Place({}, {}, "disk");
      map.Place({}, std::vector{round % 5}, round % 2 == 0 ? "cpu:0" : "cpu:0,disk");
      model.SetExpertMap(map);
    }
  });
  for (int round = 0; round < 6; ++round) EXPECT_EQ(Generate(model, RandomIds(9, 1), 5), expected);
  done = true;
}

}  // namespace
}  // namespace mx::test
