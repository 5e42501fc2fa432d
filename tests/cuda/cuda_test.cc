// The CUDA plugin in the simulator, through the public interface and against the CPU.
#include <dlfcn.h>

#include <cmath>
#include <future>
#include <mutex>
#include <thread>

#include "cuda/simulator/controls.h"
#include "support/ranks.h"

namespace mx::test {
namespace {

using Logprobs = std::vector<float>;
using testing::FloatNear;
using testing::Pointwise;

simulator::Controls& Machine() {
  static const std::string path = std::string(std::getenv("MX_PLUGIN_DIR")) + "/libmx_cuda.so";
  static void* const entry = dlsym(dlopen(path.c_str(), RTLD_NOW), "mx_simulator_controls");
  return *reinterpret_cast<decltype(&mx_simulator_controls)>(entry)();
}

class Cuda : public testing::Test {
 protected:
  void TearDown() override {
    EXPECT_THAT(Machine().violations, testing::IsEmpty());
    EXPECT_EQ(Machine().live_objects, 0);
    std::destroy_at(&Machine());
    std::construct_at(&Machine());
  }
};

std::string Gpus(int count) {
  std::string list = "cuda:0";
  for (int i = 1; i < count; ++i) list += ",cuda:" + std::to_string(i);
  return list;
}

// Scores a prompt in one go, and then a few tokens one by one.
Logprobs Walk(const Model& model, int64_t prompt = 70, int steps = 3) {
  Session session = Start(model, RandomIds(model.Info().encoder_layers > 0 ? prompt : 1, 1));
  Logprobs logprobs = session.Score(RandomIds(prompt, 2));
  for (const int32_t id : RandomIds(steps, 3)) {
    session.Append({&id, 1});
    session.Evaluate();
    logprobs.push_back(session.TopLogprobs(1).values[0]);
  }
  return logprobs;
}

// Rounding can tip a router's choice, which changes that token's result by much more.
double MedianError(Logprobs actual, const Logprobs& expected) {
  for (size_t i = 0; i < actual.size(); ++i) {
    actual[i] = std::isfinite(actual[i]) ? std::abs(actual[i] - expected[i]) : INFINITY;
  }
  std::ranges::sort(actual);
  return std::isfinite(actual.back()) ? actual[actual.size() / 2] : INFINITY;
}

test::Setup Exact(const char* devices = nullptr) { return {.kv = MX_KV_F32, .devices = devices}; }

TEST_F(Cuda, PassesTheConformanceSuite) {
  for (const mx_weights weights : {MX_WEIGHTS_STORED, MX_WEIGHTS_Q8, MX_WEIGHTS_Q4}) {
    const BackendReport report = CheckBackend("cuda:1", weights);
    EXPECT_EQ(report.failures, 0) << report.text;
    EXPECT_THAT(report.text, testing::Not(testing::HasSubstr("skipped")));
  }
}

TEST_F(Cuda, BothArchitecturesMatchTheCpuOnAnyDevices) {
  for (const TempFolder* folder : {&TinyFolder(), &TinySwitchFolder()}) {
    const Logprobs expected = Walk(Load(*folder, Exact()));
    for (const std::string& devices :
         {Gpus(1), Gpus(2), Gpus(3), Gpus(8), std::string("cpu:0,cuda:5=200K,cuda:2=200K,cpu:1")}) {
      const Model model = Load(*folder, Exact(devices.c_str()));
      EXPECT_THAT(Walk(model), Pointwise(FloatNear(2e-4), expected)) << devices;
      const Profile profile = model.GetProfile();
      for (int64_t device = 0; device < std::min<int64_t>(profile.Info().devices, 4); ++device) {
        EXPECT_GT(profile.Device(device).rows, 0) << devices << ", " << device;
      }
    }
  }
  EXPECT_GT(Machine().nccl_bytes, 0);
}

TEST_F(Cuda, NarrowerWeightsAndCachesStayCloseToTheCpu) {
  for (TinyCheckpoint checkpoint : std::array<TinyCheckpoint, 2>{TinyMixtral(), TinySwitch()}) {
    checkpoint.bf16 = true;
    const TempFolder folder;
    checkpoint.Save(folder);
    for (const mx_weights weights : {MX_WEIGHTS_STORED, MX_WEIGHTS_Q8, MX_WEIGHTS_Q4}) {
      const Logprobs expected = Walk(Load(folder, {.weights = weights}), 30);
      // First by cuBLAS, then by the decoding kernels.
      for (const int32_t rows : {0, 8}) {
        const Model model =
            Load(folder, {.weights = weights, .max_batch_tokens = rows, .devices = "cuda:0"});
        EXPECT_LT(MedianError(Walk(model, 30), expected), 0.03) << weights << ", " << rows;
      }
    }
  }
}

TEST_F(Cuda, AQ8CacheMatchesTheCpus) {
  for (const TinyCheckpoint& checkpoint : WithWideHeads()) {
    const TempFolder folder;
    checkpoint.Save(folder);
    const Model cpu = Load(folder, {.kv = MX_KV_Q8});
    Session saved = Start(cpu, RandomIds(20, 1));
    saved.Step();
    saved.Save(folder / "saved");
    const Logprobs after_saving = saved.Score(RandomIds(9, 2));
    for (const int32_t rows : {0, 8}) {
      const Model gpu =
          Load(folder, {.kv = MX_KV_Q8, .max_batch_tokens = rows, .devices = "cuda:0"});
      EXPECT_LT(MedianError(Walk(gpu), Walk(cpu)), 0.003) << rows;
      Session restored(gpu);
      restored.Restore(folder / "saved");
      EXPECT_LT(MedianError(restored.Score(RandomIds(9, 2)), after_saving), 0.003) << rows;
    }
  }
}

TEST_F(Cuda, PagesAreSharedForkedAndMovedToAndFromTheCpu) {
  const TempFolder folder;
  const Model gpu =
      Load(TinyFolder(), {.kv = MX_KV_F32, .devices = "cuda:0", .prefix_cache_bytes = 0});
  const Model cpu = Load(TinyFolder(), Exact());
  Session reference = Start(cpu, RandomIds(90, 1));
  reference.Evaluate();
  reference.Save(folder / "from cpu");
  Generate(gpu, RandomIds(90, 1), 2);

  std::vector<Session> sessions;
  sessions.push_back(Start(gpu, RandomIds(90, 1)));
  sessions[0].Evaluate();
  EXPECT_EQ(sessions[0].Info().reused_tokens, 89);
  sessions[0].Save(folder / "from gpu");
  sessions.push_back(sessions[0].Fork());
  sessions.emplace_back(gpu).Restore(folder / "from cpu");
  sessions.emplace_back(cpu).Restore(folder / "from gpu");
  Generate(reference, 3);
  const Logprobs expected(reference.Logits().begin(), reference.Logits().end());
  for (Session& session : sessions) {
    Generate(session, 3);
    EXPECT_THAT(session.Logits(), Pointwise(FloatNear(2e-4), expected));
  }
}

TEST_F(Cuda, LongContextsAndWindowsMatchTheCpu) {
  for (const int window : {5000, 100}) {
    const TempFolder folder;
    TinyMixtral({{"num_hidden_layers", 1},
                 {"hidden_size", 20},
                 {"intermediate_size", 9},
                 {"num_attention_heads", 2},
                 {"num_key_value_heads", 1},
                 {"sliding_window", window}})
        .Save(folder);
    EXPECT_THAT(Walk(Load(folder, Exact("cuda:0")), 1200),
                Pointwise(FloatNear(5e-4), Walk(Load(folder, Exact()), 1200)));
  }
}

TEST_F(Cuda, ABatchOfSessionsMatchesEachAlone) {
  for (const TempFolder* folder : {&TinyFolder(), &TinySwitchFolder()}) {
    const Model cpu = Load(*folder, Exact());
    const Model gpu = Load(*folder, Exact("cuda:0"));
    const std::array lengths = {3, 80, 1, 20};
    std::vector<Session> sessions;
    sessions.reserve(lengths.size());
    for (const int length : lengths) sessions.push_back(Start(gpu, RandomIds(length, length)));
    const Queue queue(gpu);
    for (int step = 0; step < 2; ++step) {
      queue.Submit(sessions);
      while (const std::optional<Completion> done = queue.Wait()) ASSERT_FALSE(done->error);
    }
    for (size_t i = 0; i < lengths.size(); ++i) {
      Session alone = Start(cpu, RandomIds(lengths[i], lengths[i]));
      Generate(alone, 2);
      EXPECT_THAT(sessions[i].Logits(), Pointwise(FloatNear(2e-4), Logprobs(alone.Logits().begin(),
                                                                            alone.Logits().end())));
    }
    for (int64_t layer = 0; layer < gpu.Info().sparse_layers; ++layer) {
      const Profile ours = gpu.GetProfile();
      const Profile theirs = cpu.GetProfile();
      EXPECT_EQ(ours.Layer(layer).dropped, theirs.Layer(layer).dropped);
      EXPECT_NEAR(ours.Layer(layer).balance, theirs.Layer(layer).balance, 1e-4);
    }
  }
}

TEST_F(Cuda, ADecodingStepIsOneGraphAndOneWait) {
  for (const TempFolder* folder : {&TinyFolder(), &TinySwitchFolder()}) {
    const Model model = Load(*folder, {.weights = MX_WEIGHTS_Q4, .devices = "cuda:0"});
    Session session = Start(model, RandomIds(57, 1));
    Generate(session, 4);
    Machine().graph_launches = Machine().kernel_launches = Machine().host_waits = 0;
    Generate(session, 8);  // into a new page
    EXPECT_EQ(Machine().graph_launches, 8);
    EXPECT_EQ(Machine().host_waits, 8);
    EXPECT_EQ(Machine().kernel_launches, 0);
  }
}

TEST_F(Cuda, ALayerIsOneAllToAllEachWay) {
  const Model model = Load(TinyFolder(), Exact(Gpus(4).c_str()));
  Start(model, RandomIds(1, 1)).Score(RandomIds(40, 2));
  EXPECT_EQ(Machine().all_to_alls, 2 * model.Info().sparse_layers);
}

TEST_F(Cuda, OnlyTheNamedGpusAreStarted) {
  Walk(Load(TinyFolder(), Exact("cuda:2,cuda:3")), 20);
  EXPECT_EQ(Machine().started_devices, 0b1100);
}

TEST_F(Cuda, ExpertsMoveAndReplicateWhileSessionsRun) {
  for (const TempFolder* folder : {&TinyFolder(), &TinySwitchFolder()}) {
    const Logprobs expected = Walk(Load(*folder, Exact()), 4, 4);
    const Model model = Load(*folder, Exact("cuda:0,cuda:1,cuda:2,cpu:0"));
    std::future<void> mover = std::async(std::launch::async, [&] {
      std::mt19937 random(1);
      const std::array homes = {"cuda:0", "cuda:1",        "cuda:2",
                                "cpu:0",  "cuda:0,cuda:2", "cuda:1,cpu:0"};
      for (int round = 0; round < 9; ++round) {
        ExpertMap map;
        map.Place({}, {}, "cuda:0");
        for (int32_t expert = 0; expert < 4 && round % 3 > 0; ++expert) {
          map.Place({}, {{expert}}, homes[random() % homes.size()]);
        }
        model.SetExpertMap(map);
        EXPECT_THAT(Walk(model, 4, 4), Pointwise(FloatNear(2e-4), expected));
      }
    });
    while (mover.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
      EXPECT_THAT(Walk(model, 4, 4), Pointwise(FloatNear(2e-4), expected));
    }
    mover.get();
  }
}

TEST_F(Cuda, GpusAreFilledFirstAndTheRestGoesToTheCpu) {
  EXPECT_EQ(Load(TinyFolder(), {.devices = "cpu:0,cuda:0"}).Devices()[0].experts, 0);
  Machine().devices = 1;
  Machine().memory_bytes = 1900 << 10;
  const Model model =
      Load(TinyFolder(),
           {.kv = MX_KV_F32, .max_batch_tokens = 16, .context_length = 64, .devices = "auto"});
  EXPECT_GT(model.Devices()[0].experts, 0);
  EXPECT_GT(model.Devices()[1].experts, 0);
  EXPECT_THAT(Walk(model, 10), Pointwise(FloatNear(2e-4), Walk(Load(TinyFolder(), Exact()), 10)));
}

TEST_F(Cuda, AGpuThatCannotServeIsAnErrorThatSaysWhy) {
  const auto load = [] { Load(TinyFolder(), {.max_batch_tokens = 16, .devices = "cuda:1"}); };
  Machine().devices = -1;
  EXPECT_TRUE(Fails(load, MX_ERROR_NOT_FOUND, {"libcuda.so.1"}));
  EXPECT_EQ(Load(TinyFolder(), {.devices = "auto"}).Devices().size(), 1);
  Machine().devices = 1;
  EXPECT_TRUE(Fails(load, MX_ERROR_NOT_FOUND, {"no device cuda:1"}));
  Machine().devices = 2;
  Machine().major_version = 7;
  EXPECT_TRUE(Fails(load, MX_ERROR_UNSUPPORTED, {"compute capability 7"}));
  Machine().major_version = 8;
  Machine().kernels_missing = true;
  EXPECT_TRUE(Fails(load, MX_ERROR_UNSUPPORTED, {"cuda:1", "MX_CUDA_ALL_ARCHITECTURES"}));
  Machine().kernels_missing = false;
  Machine().ptx_too_new = true;
  EXPECT_TRUE(Fails(load, MX_ERROR_UNSUPPORTED, {"cuda:1", "update the driver"}));
  Machine().ptx_too_new = false;
  for (const int kilobytes : {100, 800, 1500}) {
    Machine().memory_bytes = kilobytes << 10;
    EXPECT_TRUE(Fails(load, MX_ERROR_OUT_OF_MEMORY, {"cuda:1"})) << kilobytes;
  }
  Machine().memory_bytes = 1 << 30;
  Machine().faulty_shuffles = true;
  EXPECT_TRUE(Fails(load, MX_ERROR_DEVICE, {"cuda:1 failed its self-check"}));
}

TEST_F(Cuda, ASessionWithNanFailsAlone) {
  TinyMixtral checkpoint;
  checkpoint.tensors["model.embed_tokens.weight"].values[70 * kBos] = NAN;
  const TempFolder folder;
  checkpoint.Save(folder);
  for (const mx_weights weights : {MX_WEIGHTS_STORED, MX_WEIGHTS_Q8}) {
    const Model model = Load(folder, {.weights = weights, .devices = "cuda:0"});
    std::vector<Session> sessions;
    sessions.push_back(Start(model, std::vector{kBos, kSpace}));
    sessions.push_back(Start(model, RandomIds(3, 1)));
    const Queue queue(model);
    queue.Submit(sessions);
    while (const std::optional<Completion> done = queue.Wait()) {
      EXPECT_EQ(done->error ? done->error->code() : MX_OK,
                done->session == sessions[0].get() ? MX_ERROR_NUMERIC : MX_OK);
    }
  }
}

// Returns whether the chosen call came up. It must have given a device's error or done no harm.
bool RunWithFailure(int64_t call, const std::function<void()>& action) {
  Machine().calls_until_failure = call;
  try {
    action();
  } catch (const Error& error) {
    EXPECT_THAT(error.code(), testing::AnyOf(MX_ERROR_DEVICE, MX_ERROR_OUT_OF_MEMORY))
        << error.what();
    EXPECT_LT(Machine().calls_until_failure, 0) << error.what();
  }
  return Machine().calls_until_failure.exchange(-1) < 0;
}

const TempFolder& OneLayerFolder() {
  static const TempFolder folder;
  static std::once_flag saved;
  std::call_once(saved, [] {
    TinyMixtral({{"num_hidden_layers", 1},
                 {"num_local_experts", 3},
                 {"hidden_size", 20},
                 {"intermediate_size", 9},
                 {"num_attention_heads", 2}})
        .Save(folder);
  });
  return folder;
}

TEST_F(Cuda, AnyCallOfAStepCanFailAndTheStepBeTriedAgain) {
  const TempFolder& folder = OneLayerFolder();
  for (const char* devices : {"cuda:0", "cuda:0=10K,cuda:1=10K,cpu:0", "cuda:0,cuda:1,cuda:2"}) {
    for (const int length : {1, 18}) {
      const Bits expected = Generate(Load(folder, Exact(devices)), RandomIds(length, 1), 1);
      const Model model = Load(folder, Exact(devices));
      bool failed = true;
      for (int64_t call = 0; failed; ++call) {
        Session session = Start(model, RandomIds(length, 1));
        failed = RunWithFailure(call, [&] { session.Evaluate(); });
        ASSERT_EQ(Generate(session, 1), expected) << devices << ", call " << call;
      }
    }
  }
}

TEST_F(Cuda, AnyCallOfARemapCanFailAndLeaveTheOldMap) {
  const Model model = Load(OneLayerFolder(), Exact("cuda:0,cuda:1"));
  const std::string before = model.GetExpertMap().Serialize(MX_FORMAT_JSON);
  const Bits expected = Generate(model, RandomIds(3, 1), 1);
  ExpertMap map;
  map.Place({}, {}, "cuda:0,cuda:1");
  for (int64_t call = 0; RunWithFailure(call, [&] { model.SetExpertMap(map); }); ++call) {
    ASSERT_EQ(model.GetExpertMap().Serialize(MX_FORMAT_JSON), before);
    ASSERT_EQ(Generate(model, RandomIds(3, 1), 1), expected);
  }
}

TEST_F(Cuda, AFailureWhileLoadingLeavesNothingBehind) {
  const TempFolder& folder = OneLayerFolder();
  for (int64_t call = 0; RunWithFailure(
           call, [&] { Load(folder, {.max_batch_tokens = 4, .devices = "cuda:0,cuda:1"}); });
       call += 1 + call / 8) {
    ASSERT_EQ(Machine().live_objects, 0) << call;
  }
}

TEST_F(Cuda, ALinkThatFailsIsAnErrorAndANewMapGoesRoundIt) {
  const Model model = Load(TinyFolder(), Exact("cuda:0,cuda:1"));
  const Logprobs expected = Walk(model, 5);
  Machine().links_stall = Machine().links_fail = true;
  EXPECT_TRUE(Fails([&] { Walk(model, 5); }, MX_ERROR_DEVICE, {"NCCL"}));
  EXPECT_TRUE(Fails([&] { Walk(model, 5); }, MX_ERROR_DEVICE, {"NCCL", "simulated detail"}));
  ExpertMap map;
  map.Place({}, {}, "cuda:0");
  model.SetExpertMap(map);
  EXPECT_THAT(Walk(model, 5), Pointwise(FloatNear(2e-4), expected));
}

TEST_F(Cuda, RanksExchangeRowsByNcclOrThroughTheHost) {
  const Logprobs expected = Walk(Load(TinyFolder(), Exact()), 20);
  for (const char* last : {"cuda", "cpu:0"}) {
    Machine().nccl_bytes = 0;
    RunRanks(3, [&](const mx_rank_options& ranks) {
      const Model model =
          Load(TinyFolder(),
               {.kv = MX_KV_F32, .devices = ranks.rank == 2 ? last : "cuda", .ranks = &ranks});
      EXPECT_STREQ(model.Devices()[1].name, "rank:1/cuda:1");
      ExpertMap map;
      map.Place({}, {{0, 1}}, model.Devices()[2].name);
      model.SetExpertMap(map);
      if (ranks.rank != 1) {
        EXPECT_THAT(Walk(model, 20), Pointwise(FloatNear(2e-4), expected));
      }
      model.WaitForRanks();
    });
    EXPECT_EQ(Machine().nccl_bytes > 0, last == std::string("cuda"));
  }
}

TEST_F(Cuda, AStalledTransferEndsAtTheDeadlineOnEveryRank) {
  RunRanks(2, [&](mx_rank_options ranks) {
    ranks.timeout_milliseconds = 2000;
    const char* devices = ranks.rank == 0 ? "cuda:0,cuda:1" : "cuda:2";
    const Model model = Load(TinyFolder(), {.devices = devices, .ranks = &ranks});
    Machine().links_stall = true;
    EXPECT_TRUE(Fails([&] { Walk(model, 5); }, MX_ERROR_DEVICE));
  });
}

TEST_F(Cuda, RanksOnOneGpuAreNamed) {
  RunRanks(3, [&](const mx_rank_options& ranks) {
    const char* devices = ranks.rank == 1 ? "cuda:1" : "cuda:0";
    EXPECT_TRUE(Fails([&] { Load(OneLayerFolder(), {.devices = devices, .ranks = &ranks}); },
                      MX_ERROR_INVALID_ARGUMENT, {"ranks 0 and 2 are on the same GPU"}));
  });
}

// Rank 0 has `gpu` and every expert, and rank 1 has only a CPU.
Model LoadBesideGuest(const TempFolder& folder, const char* gpu, const mx_rank_options& ranks) {
  ExpertMap map;
  map.Place({}, {}, std::string("rank:0/") + gpu);
  return Load(folder, {.kv = MX_KV_F32,
                       .max_batch_tokens = 32,
                       .devices = ranks.rank == 0 ? gpu : "cpu:0",
                       .map = map.get(),
                       .ranks = &ranks});
}

TEST_F(Cuda, AFailureWhileServingAGuestSpoilsNeitherAnswer) {
  const TempFolder& folder = OneLayerFolder();
  const auto score = [](const Model& model) {
    return Start(model, RandomIds(1, 1)).Score(RandomIds(18, 2));
  };
  const Logprobs expected = score(Load(folder, Exact()));
  bool failed = true;
  for (int64_t call = 0; failed; ++call) {
    RunRanks(2, [&](const mx_rank_options& ranks) {
      const Model model = LoadBesideGuest(folder, "cuda:0", ranks);
      // The GPU holds rank 0 inside its pass until rank 1 has called for a round.
      if (ranks.rank == 0) Machine().gpus_stall = true;
      if (ranks.rank == 1) std::this_thread::sleep_for(std::chrono::milliseconds(10));
      std::future<Logprobs> answer = std::async(std::launch::async, score, std::cref(model));
      if (ranks.rank == 0) {
        std::this_thread::sleep_for(std::chrono::milliseconds(25));
        Machine().calls_until_failure = call;
        Machine().gpus_stall = false;
      }
      try {
        EXPECT_THAT(answer.get(), Pointwise(FloatNear(2e-4), expected))
            << "rank " << ranks.rank << ", call " << call;
        model.WaitForRanks();
      } catch (const Error& error) {
        EXPECT_LT(Machine().calls_until_failure, 0) << error.what();
      }
    });
    failed = Machine().calls_until_failure.exchange(-1) < 0;
  }
}

TEST_F(Cuda, AStuckGpuCostsOneDeadlineAndServesAgainOnceItEnds) {
  using std::chrono::steady_clock;
  const Logprobs expected = Walk(Load(OneLayerFolder(), Exact()), 5);
  RunRanks(2, [&](mx_rank_options ranks) {
    ranks.timeout_milliseconds = 2000;
    // No other test counts this GPU's memory, some of which is never freed.
    const Model model = LoadBesideGuest(OneLayerFolder(), "cuda:7", ranks);
    if (ranks.rank == 0) {
      Machine().gpus_stall = true;
      const steady_clock::time_point start = steady_clock::now();
      Session session = Start(model, RandomIds(5, 1));
      EXPECT_TRUE(Fails([&] { session.Evaluate(); }, MX_ERROR_DEVICE, {"within 2000 ms"}));
      EXPECT_TRUE(Fails([&] { session.Evaluate(); }, MX_ERROR_DEVICE, {"still running"}));
      EXPECT_LT(steady_clock::now() - start, std::chrono::milliseconds(3900));
      Machine().gpus_stall = false;
      EXPECT_THAT(Walk(model, 5), Pointwise(FloatNear(2e-4), expected));
    }
    model.WaitForRanks();
  });
  // What the stuck work could still touch was let go of, but not freed.
  EXPECT_GT(Machine().live_objects.exchange(0), 0);
}

}  // namespace
}  // namespace mx::test
