#include <algorithm>
#include <future>

#include "support/harness.h"
#include "support/test_plugin.h"

namespace mx::test {
namespace {

ExpertMap OnPlugin(const std::vector<int32_t>& experts) {
  ExpertMap map;
  map.Place({}, {}, "cpu:0");
  if (!experts.empty()) map.Place({}, experts, "test:0");
  return map;
}

class Plugins : public testing::Test {
 protected:
  ~Plugins() override {
    EXPECT_EQ(plugin_.loads, plugin_.evictions);
    EXPECT_EQ(plugin_.open_devices, 0);
  }

  static Model LoadWith(const ExpertMap& map, const TempFolder& folder = TinyFolder()) {
    return Load(folder, {.kv = MX_KV_F32, .devices = "test:0,cpu:0", .map = map.get()});
  }

  TestPlugin plugin_;
};

TEST(Conformance, TheCpuPassesWithEveryWeightType) {
  for (const mx_weights weights : {MX_WEIGHTS_STORED, MX_WEIGHTS_Q8, MX_WEIGHTS_Q4}) {
    const BackendReport report = CheckBackend("cpu:0", weights);
    EXPECT_EQ(report.failures, 0) << report.text;
    EXPECT_THAT(report.text, testing::Not(testing::HasSubstr("skipped")));
  }
}

TEST_F(Plugins, ConformanceCatchesEachPlantedFault) {
  EXPECT_EQ(CheckBackend("test:0").failures, 0);
  const auto first_output = [](const mx_backend_batch& batch) {
    return batch.output + batch.tasks[batch.task_count - 1].first_output * batch.output_stride;
  };
  const std::vector<std::pair<std::function<void(const mx_backend_batch&)>, std::string>> faults = {
      {[&](const auto& b) { first_output(b)[b.width - 1] = 0; }, "relative error"},
      {[&](const auto& b) {
         std::for_each_n(first_output(b), b.width, [](float& x) { x *= 1.02F; });
       },
       "relative error"},
      {[&](const auto& b) { b.output[0] = 0; }, "no task names"},
      {[&](const auto& b) { const_cast<float*>(b.input)[0] += 1; }, "input was written"}};
  for (const auto& [fault, words] : faults) {
    plugin_.tamper = fault;
    const BackendReport report = CheckBackend("test:0");
    EXPECT_GT(report.failures, 0);
    EXPECT_THAT(report.text, testing::HasSubstr(words));
  }
  plugin_.accepts = [](const auto&) { return false; };
  EXPECT_GT(CheckBackend("test:0").failures, 0);
}

TEST_F(Plugins, HalfTheExpertsOnAPluginAgreeWithTheCpu) {
  const auto score = [](const Model& model) {
    return Start(model, RandomIds(1, 1)).Score(RandomIds(60, 2));
  };
  const Model model = LoadWith(OnPlugin({0, 1, 2, 3}));
  EXPECT_THAT(score(model),
              testing::Pointwise(testing::FloatNear(1e-4F), score(LoadWith(OnPlugin({})))));
  EXPECT_GT(model.GetProfile().Device(0).rows, 0);
}

TEST_F(Plugins, ARemapMovesOnlyWhatChanged) {
  const Model model = LoadWith(OnPlugin({0, 1, 2}));
  EXPECT_EQ(plugin_.loads, 6);
  model.SetExpertMap(OnPlugin({1, 2, 7}));
  EXPECT_EQ(plugin_.loads, 8);
  EXPECT_EQ(plugin_.evictions, 2);
}

TEST_F(Plugins, StepsGoOnWhileARemapLoads) {
  const Model model = LoadWith(OnPlugin({}));
  const Bits expected = Generate(model, RandomIds(5, 1), 3);
  plugin_.on_load = [&] {
    auto steps =
        std::async(std::launch::async, [&] { return Generate(model, RandomIds(5, 1), 3); });
    return steps.get() == expected;
  };
  EXPECT_NO_THROW(model.SetExpertMap(OnPlugin({4, 5})));
}

TEST_F(Plugins, ExpertsThatLeaveAndReturnGiveTheSameBits) {
  const ExpertMap home = OnPlugin({});
  const Model model =
      Load(TinyFolder(), {.weights = MX_WEIGHTS_Q4, .devices = "cpu:0,test:0", .map = home.get()});
  const Bits expected = Generate(model, RandomIds(30, 1), 3);
  model.SetExpertMap(OnPlugin({0, 1, 2, 3, 4, 5, 6, 7}));
  model.SetExpertMap(home);
  EXPECT_EQ(Generate(model, RandomIds(30, 1), 3), expected);
}

TEST_F(Plugins, AFailedLoadAtAnyPointLeavesTheOldMap) {
  const Model model = LoadWith(OnPlugin({0}));
  const std::string before = model.GetExpertMap().Serialize(MX_FORMAT_JSON);
  const Bits expected = Generate(model, RandomIds(9, 1), 2);
  for (int good_loads = 0; good_loads < 4; ++good_loads) {
    plugin_.on_load = [left = good_loads]() mutable { return left-- > 0; };
    EXPECT_TRUE(Fails([&] { model.SetExpertMap(OnPlugin({2, 3})); }, MX_ERROR_DEVICE,
                      {"test:0 failed to load expert", "planted fault"}));
    EXPECT_EQ(plugin_.loads - plugin_.evictions, 2);
    EXPECT_EQ(model.GetExpertMap().Serialize(MX_FORMAT_JSON), before);
    EXPECT_EQ(Generate(model, RandomIds(9, 1), 2), expected);
  }
}

TEST_F(Plugins, ACheckpointThatHasChangedIsNotLoadedFrom) {
  const TempFolder folder;
  TinyMixtral().Save(folder);
  const Model model = LoadWith(OnPlugin({}), folder);
  const Bits expected = Generate(model, RandomIds(9, 1), 2);
  TinyMixtral(nlohmann::json{{"num_hidden_layers", 3}}).Save(folder);
  EXPECT_TRUE(Fails([&] { model.SetExpertMap(OnPlugin({1})); }, MX_ERROR_IO, {"has changed"}));
  EXPECT_EQ(Generate(model, RandomIds(9, 1), 2), expected);
}

TEST_F(Plugins, AFailureMidStepLeavesTheSessionIntact) {
  const Model model = LoadWith(OnPlugin({0, 1, 2, 3, 4, 5, 6}));
  const Bits expected = Generate(model, RandomIds(20, 1), 2);
  for (std::function<bool()>* hook : {&plugin_.on_submit, &plugin_.on_wait}) {
    for (int good_calls = 0; good_calls < 2; ++good_calls) {
      Session session = Start(model, RandomIds(20, 1));
      *hook = [left = good_calls]() mutable { return left-- != 0; };
      EXPECT_TRUE(Fails([&] { session.Step(); }, MX_ERROR_DEVICE, {"test:0", "planted fault"}));
      EXPECT_EQ(Generate(session, 2), expected);
    }
  }
}

TEST_F(Plugins, ExpertsThatADeviceRefusesGoElsewhere) {
  plugin_.accepts = [](const mx_backend_expert& expert) { return expert.layer == 0; };
  const Model model = LoadWith(ExpertMap());
  for (int32_t expert = 0; expert < 8; ++expert)
    EXPECT_EQ(model.GetExpertMap().Lookup(1, expert), "cpu:0");
  EXPECT_TRUE(Fails([&] { model.SetExpertMap(OnPlugin({3})); }, MX_ERROR_UNSUPPORTED,
                    {"test:0 cannot run expert 3 of layer 1"}));
}

TEST_F(Plugins, BadTablesAndFilesAreNamed) {
  const auto refused = [](auto change, mx_code code, const std::string& part) {
    mx_backend table = TestPlugin::Table();
    change(table);
    return Fails([&] { RegisterBackend(table); }, code, {part});
  };
  EXPECT_TRUE(refused([](mx_backend& t) { t.version = 2; }, MX_ERROR_UNSUPPORTED, "version 2"));
  EXPECT_TRUE(refused([](mx_backend& t) { t.struct_size = 24; }, MX_ERROR_INVALID_ARGUMENT, "24"));
  EXPECT_TRUE(refused([](mx_backend& t) { t.wait = nullptr; }, MX_ERROR_INVALID_ARGUMENT, "wait"));
  EXPECT_TRUE(refused([](mx_backend& t) { t.kind = "cpu"; }, MX_ERROR_INVALID_ARGUMENT, "kind"));
  EXPECT_TRUE(refused([](mx_backend&) {}, MX_ERROR_INVALID_ARGUMENT, "another plugin"));
  EXPECT_TRUE(Fails([] { LoadBackend("nowhere.so"); }, MX_ERROR_NOT_FOUND, {"nowhere.so"}));
  EXPECT_TRUE(
      Fails([] { LoadBackend(TinyFolder() / "config.json"); }, MX_ERROR_BAD_FILE, {"config.json"}));
  EXPECT_TRUE(
      Fails([] { Load(TinyFolder(), {.devices = "test:9"}); }, MX_ERROR_NOT_FOUND, {"test:9"}));
}

TEST_F(Plugins, TheirDevicesAreListed) {
  const std::vector<mx_device_info> devices = AvailableDevices();
  EXPECT_STREQ(devices.front().name, "cpu:0");
  EXPECT_STREQ(devices.back().kind, "test");
  for (const mx_device_info& device : devices) EXPECT_GT(device.memory_bytes, 0);
}

TEST_F(Plugins, AFullDeviceSwapsItsExpertsWithoutOverflowing) {
  const ExpertMap first = OnPlugin({0, 1});
  const Model model = Load(TinyFolder(), {.devices = "test:0=300K,cpu:0", .map = first.get()});
  int fail_at = -1;
  plugin_.on_load = [&] {
    EXPECT_LT(plugin_.loads - plugin_.evictions, 4);
    return fail_at-- != 0;
  };
  model.SetExpertMap(OnPlugin({2, 3}));
  const std::string map = model.GetExpertMap().Serialize(MX_FORMAT_JSON);
  const Bits expected = Generate(model, RandomIds(9, 1), 2);
  EXPECT_EQ(model.GetExpertMap().Lookup(1, 3), "test:0");

  for (int good_loads = 0; good_loads < 4; ++good_loads) {
    fail_at = good_loads;
    EXPECT_TRUE(Fails([&] { model.SetExpertMap(first); }, MX_ERROR_DEVICE, {"planted fault"}));
    EXPECT_EQ(model.GetExpertMap().Serialize(MX_FORMAT_JSON), map);
    EXPECT_EQ(Generate(model, RandomIds(9, 1), 2), expected);
  }
  plugin_.on_load = [] { return false; };
  EXPECT_TRUE(Fails([&] { model.SetExpertMap(first); }, MX_ERROR_DEVICE, {"could not return"}));
  EXPECT_EQ(Generate(model, RandomIds(9, 1), 2), Generate(Load(TinyFolder()), RandomIds(9, 1), 2));
}

TEST_F(Plugins, ASwapBetweenFullDevicesIsRefused) {
  const Model model = Load(TinyFolder(), {.devices = "test:0=550K,test:1=550K"});
  ExpertMap swapped;
  swapped.Place({}, {{0}}, "test:1");
  swapped.Place({}, {{1}}, "test:0");
  EXPECT_TRUE(Fails([&] { model.SetExpertMap(swapped); }, MX_ERROR_OUT_OF_MEMORY,
                    {"test:0", "while they move"}));
  EXPECT_EQ(plugin_.evictions, 0);
}

}  // namespace
}  // namespace mx::test
