#include <atomic>
#include <filesystem>
#include <future>

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "support/harness.h"

namespace mx::test {
namespace {

using testing::ElementsAre;

constexpr const char* kThreeGroups = "cpu:0,cpu:1,cpu:2";

ExpertMap RandomMap(std::mt19937& random) {
  ExpertMap map;
  for (int32_t layer = 0; layer < 2; ++layer) {
    for (int32_t expert = 0; expert < 8; ++expert) {
      std::string devices;
      for (uint32_t set = random() % 8, device = 0; set != 0; set >>= 1, ++device) {
        if (set % 2 == 1) devices += (devices.empty() ? "cpu:" : ",cpu:") + std::to_string(device);
      }
      if (!devices.empty()) map.Place({{layer}}, {{expert}}, devices);
    }
  }
  return map;
}

std::vector<int64_t> Held(const Model& model) {
  std::vector<int64_t> counts;
  for (const mx_device_info& device : model.Devices()) counts.push_back(device.experts);
  return counts;
}

std::vector<int64_t> RowsRun(const Model& model) {
  const Profile profile = model.GetProfile(/*reset=*/true);
  std::vector<int64_t> rows(profile.Info().devices);
  for (int64_t i = 0; i < std::ssize(rows); ++i) rows[i] = profile.Device(i).rows;
  return rows;
}

RC_GTEST_PROP(ExpertMaps, SwappedUnderFourGeneratingThreadsChangeNoBit, (uint32_t seed)) {
  const mx_weights weights = *rc::gen::element(MX_WEIGHTS_STORED, MX_WEIGHTS_Q8, MX_WEIGHTS_Q4);
  const Model model =
      Load(TinyFolder(),
           {.weights = weights, .threads = *rc::gen::element(3, 4, 6), .devices = kThreeGroups});
  const auto generate = [seed](const Model& on, int thread) {
    return Generate(on, RandomIds(1 + 5 * thread, seed + thread), 8);
  };
  std::vector<std::future<Bits>> results(4);
  for (int thread = 0; thread < 4; ++thread) {
    results[thread] = std::async(std::launch::async, generate, std::cref(model), thread);
  }
  std::mt19937 random(seed);
  for (const std::future<Bits>& result : results) {
    do {
      model.SetExpertMap(RandomMap(random));
    } while (result.wait_for(std::chrono::microseconds(random() % 300)) !=
             std::future_status::ready);
  }
  const Model plain = Load(TinyFolder(), {.weights = weights, .threads = 1});
  for (int thread = 0; thread < 4; ++thread) {
    RC_ASSERT(std::ranges::equal(results[thread].get(), generate(plain, thread)));
  }
}

TEST(ExpertMaps, QuantisedReplicasRemappedAfterEveryStep) {
  const Model model = Load(TinyFolder(), {.weights = MX_WEIGHTS_Q4, .devices = kThreeGroups});
  Session session = Start(model, RandomIds(20, 1));
  std::mt19937 random(1);
  Bits bits;
  for (int step = 0; step < 30; ++step) {
    session.Step();
    AppendBits(session.Logits(), bits);
    model.SetExpertMap(RandomMap(random));
  }
  EXPECT_EQ(bits, Generate(Load(TinyFolder(), {MX_WEIGHTS_Q4}), RandomIds(20, 1), 30));
}

TEST(ExpertMaps, EightExpertsOnThreeDevicesOfWhichOneGetsNothing) {
  const TempFolder folder;
  TinyMixtral(nlohmann::json{{"num_hidden_layers", 1}}).Save(folder);
  const Model model = Load(folder, {.threads = 3, .devices = kThreeGroups});
  EXPECT_THAT(Held(model), ElementsAre(3, 3, 2));
  EXPECT_EQ(Generate(model, RandomIds(1, 1), 1), Generate(Load(folder), RandomIds(1, 1), 1));
  EXPECT_THAT(RowsRun(model), testing::Contains(0));
}

TEST(ExpertMaps, ReplicasShareRowsBySpeed) {
  ExpertMap map;
  map.Place({}, {}, "cpu:0, cpu:1");
  const Model model =
      Load(TinyFolder(), {.threads = 3, .devices = "cpu:0,cpu:1", .map = map.get()});
  Start(model, RandomIds(1, 1)).Score(RandomIds(89, 2));
  EXPECT_THAT(RowsRun(model), ElementsAre(240, 120));
}

TEST(ExpertMaps, LaterEntriesOverrideAndTheRestKeepTheirDefaults) {
  const Model model = Load(TinyFolder(), {.threads = 3, .devices = kThreeGroups});
  const ExpertMap initial = model.GetExpertMap();
  model.SetExpertMap(ExpertMap::Parse(R"({"placements": [{"devices": ["cpu:2"]}]})"));
  EXPECT_THAT(Held(model), ElementsAre(0, 0, 16));
  model.SetExpertMap(ExpertMap::Parse(R"({"placements": [
      {"experts": [0, 1, 2, 3], "devices": ["cpu:0"]},
      {"layers": [1], "experts": [2], "devices": ["cpu:2", "cpu:1"]}]})"));
  const ExpertMap now = model.GetExpertMap();
  EXPECT_EQ(now.Lookup(0, 2), "cpu:0");
  EXPECT_EQ(now.Lookup(1, 2), "cpu:1,cpu:2");
  EXPECT_EQ(now.Lookup(1, 4), initial.Lookup(1, 4));
  Check(mx_set_expert_map(model.get(), nullptr));
  EXPECT_EQ(model.GetExpertMap().Serialize(MX_FORMAT_JSON), initial.Serialize(MX_FORMAT_JSON));
}

TEST(ExpertMaps, ABadMapIsNamedAndTheOldOneStands) {
  const Model model = Load(TinyFolder(), {.devices = "cpu:0,cpu:1=300K"});
  Session session = Start(model, RandomIds(5, 1));
  const std::string before = model.GetExpertMap().Serialize(MX_FORMAT_JSON);
  const auto refused = [&](const std::string& entry, mx_code code, const std::string& part) {
    const std::string text = R"({"placements": [{"devices": ["cpu:0"]}, )" + entry + "]}";
    return Fails([&] { model.SetExpertMap(ExpertMap::Parse(text)); }, code, {part});
  };
  EXPECT_TRUE(refused(R"({"devices": ["npu:0"]})", MX_ERROR_INVALID_ARGUMENT, "'npu:0'"));
  EXPECT_TRUE(
      refused(R"({"layers": [2], "devices": ["cpu:0"]})", MX_ERROR_INVALID_ARGUMENT, "layer 2"));
  EXPECT_TRUE(
      refused(R"({"experts": [8], "devices": ["cpu:0"]})", MX_ERROR_INVALID_ARGUMENT, "expert 8"));
  EXPECT_TRUE(refused(R"({"experts": [1]})", MX_ERROR_INVALID_ARGUMENT, "no home"));
  EXPECT_TRUE(
      refused(R"({"devices": ["cpu:1"]})", MX_ERROR_OUT_OF_MEMORY, "cpu:1, which holds 300 KiB"));
  EXPECT_TRUE(
      refused(R"({"experts": [], "devices": ["cpu:0"]})", MX_ERROR_BAD_FILE, "[1].experts"));
  EXPECT_TRUE(refused(R"({"expert": [1], "devices": ["cpu:0"]})", MX_ERROR_BAD_FILE, "expert"));
  EXPECT_EQ(model.GetExpertMap().Serialize(MX_FORMAT_JSON), before);
  EXPECT_EQ(Generate(session, 2), Generate(Load(TinyFolder()), RandomIds(5, 1), 2));
}

TEST(ExpertMaps, TheDefaultPlacementRespectsMemory) {
  const std::vector<mx_device_info> devices =
      Load(TinyFolder(), {.devices = "cpu:0,cpu:1=300K"}).Devices();
  EXPECT_GT(devices[1].experts, 0);
  EXPECT_LE(devices[1].used_bytes, 300 << 10);
  EXPECT_EQ(devices[0].experts + devices[1].experts, 16);
  EXPECT_TRUE(Fails([] { Load(TinyFolder(), {.devices = "cpu:0=300K"}); }, MX_ERROR_OUT_OF_MEMORY,
                    {"no home", "cpu:0 (300 KiB)"}));
}

TEST(ExpertMaps, FilesRoundTripAndCutOnesAreRefused) {
  const TempFolder folder;
  std::mt19937 random(1);
  const ExpertMap map = RandomMap(random);
  for (const char* name : {"map.json", "карта.pb"}) {
    map.Write(folder / name);
    EXPECT_EQ(ExpertMap::Read(folder / name).Serialize(MX_FORMAT_BINARY),
              map.Serialize(MX_FORMAT_BINARY));
    const std::string bytes = folder.Read(name);
    for (size_t size = 0; size + 1 < bytes.size(); ++size) {
      EXPECT_TRUE(Fails([&] { ExpertMap::Parse(bytes.substr(0, size)); }, MX_ERROR_BAD_FILE))
          << size;
    }
  }
  EXPECT_EQ(ExpertMap::Parse("\uFEFF\r\n" + folder.Read("map.json")).Lookup(0, 0),
            map.Lookup(0, 0));
  EXPECT_TRUE(Fails([] { ExpertMap::Parse(R"({"version": 2, "new": 1})"); }, MX_ERROR_UNSUPPORTED,
                    {"version 2"}));
  EXPECT_TRUE(Fails([] { ExpertMap::Parse("// mine\n{}"); }, MX_ERROR_BAD_FILE, {"line 1"}));
  EXPECT_TRUE(Fails([&] { map.Write(folder / "missing/map.pb"); }, MX_ERROR_NOT_FOUND, {"map.pb"}));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 2);
}

TEST(ExpertMaps, NamedExpertsComeBeforeDefaultsOnAFullDevice) {
  const Model model = Load(TinyFolder(), {.devices = "cpu:0,cpu:1=300K"});
  model.SetExpertMap(
      ExpertMap::Parse(R"({"placements": [{"experts": [6], "devices": ["cpu:1"]}]})"));
  EXPECT_EQ(model.GetExpertMap().Lookup(1, 6), "cpu:1");
  EXPECT_LE(model.Devices()[1].used_bytes, 300 << 10);
}

}  // namespace
}  // namespace mx::test
