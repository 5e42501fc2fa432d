// mx leaves its host's process as it found it, whatever state that is in.
#include <pthread.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cfenv>
#include <clocale>
#include <csignal>
#include <filesystem>
#include <future>
#include <locale>
#include <thread>

#include "support/harness.h"

namespace mx::test {
namespace {

// Passes through every layer, and gives all that came out.
std::string UseEverything() {
  constexpr const char* kSchema = R"({"type": "number", "minimum": 1000.25, "maximum": 2000.5})";
  const TempFolder output;
  Quantize(TinyFolder().path(), output / "model.gguf");
  mx_model_options options = MX_INIT(mx_model_options);
  options.devices = "cpu:0=1.5G,disk";
  options.chat_template = "{{ 1234.5 * 2 }} {{ 'I i' | lower }} {{ messages | tojson }}";
  const Model model(output / "model.gguf", options);
  model.SetExpertMap(
      ExpertMap::Parse(R"({"placements": [{"experts": [1], "devices": ["disk"]}]})"));

  Session session(model);
  mx_sampling sampling = MX_INIT(mx_sampling);
  sampling.temperature = 0.7F;
  sampling.seed = 1;
  sampling.json_schema = kSchema;
  session.SetSampling(sampling);
  session.SetChat(R"([{"role": "user", "content": "Hi", "weight": 1e-3}])");
  session.Step();
  session.Save(output / "session");
  session.Restore(output / "session");
  const Queue queue(model);
  queue.Submit(session);
  queue.Wait();

  const Profile profile = Profile::Parse(model.GetProfile().Serialize(MX_FORMAT_JSON));
  Bits bits = Generate(Load(TinySwitchFolder(), {.weights = MX_WEIGHTS_Q4}), RandomIds(70, 1), 2);
  AppendBits(session.Logits(), bits);
  AppendBits({{static_cast<float>(profile.Layer(0).balance)}}, bits);
  profile.PlanExpertMap();  // which depends on measured times
  return output.Read("model.gguf") + output.Read("session") + session.Reply() +
         nlohmann::json(bits).dump();
}

class Guest : public testing::Test {
 protected:
  static const std::string& Expected() {
    static const std::string expected = UseEverything();
    return expected;
  }

  Guest() { Expected(); }

  // Returns what the thread returned.
  static void* RunOnThread(size_t stack_bytes, void* (*body)(void*)) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    if (stack_bytes > 0) pthread_attr_setstacksize(&attributes, stack_bytes);
    pthread_t thread{};
    void* result = nullptr;
    if (pthread_create(&thread, &attributes, body, nullptr) == 0) pthread_join(thread, &result);
    pthread_attr_destroy(&attributes);
    return result;
  }
};

TEST_F(Guest, TwoModelsAtOnceKeepTheirResults) {
  const auto generate = [](const TempFolder* folder) {
    return Generate(Load(*folder), RandomIds(70, 1), 30);
  };
  auto mixtral = std::async(std::launch::async, generate, &TinyFolder());
  auto other = std::async(std::launch::async, UseEverything);
  EXPECT_TRUE(UseEverything() == Expected());
  EXPECT_TRUE(other.get() == Expected());
  EXPECT_EQ(mixtral.get(), generate(&TinyFolder()));
}

TEST_F(Guest, FloatingPointTrapsAreNeitherTrippedNorCleared) {
  std::fenv_t usual;
  std::fegetenv(&usual);
  std::feclearexcept(FE_ALL_EXCEPT);
  std::fesetround(FE_TOWARDZERO);
  feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW | FE_UNDERFLOW);
  const int traps = fegetexcept();
  const std::string result = UseEverything();
  const std::pair after(fegetexcept(), std::fegetround());
  std::fesetenv(&usual);
  EXPECT_EQ(after, std::pair(traps, FE_TOWARDZERO));
  EXPECT_TRUE(result == Expected());
}

TEST_F(Guest, SignalHandlersAndMasksAreLeftAlone) {
  const auto settings = [] {
    std::vector<std::pair<void (*)(int), int>> all;
    sigset_t mask;
    pthread_sigmask(SIG_SETMASK, nullptr, &mask);
    for (int number = 1; number < NSIG; ++number) {
      struct sigaction action{};
      sigaction(number, nullptr, &action);
      all.emplace_back(action.sa_handler, sigismember(&mask, number));
    }
    return all;
  };
  const auto before = settings();
  const Model model = Load(TinyFolder(), {.threads = 4, .devices = "cpu:0,disk"});
  UseEverything();
  EXPECT_EQ(settings(), before);
}

TEST_F(Guest, ACancelledThreadEndsOnlyAfterTheCall) {
  static mx_model* model = nullptr;
  static const std::string path = TinyFolder().path();
  const auto load_then_end = [](void*) -> void* {
    pthread_cancel(pthread_self());
    mx_error_free(mx_model_load(path.c_str(), nullptr, &model));
    mx_model_free(model);
    int state = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    return state == PTHREAD_CANCEL_ENABLE ? model : nullptr;
  };
  const void* result = RunOnThread(0, load_then_end);
  EXPECT_NE(result, nullptr);
  EXPECT_EQ(result, model);
}

TEST_F(Guest, ACheckpointThatChangesGivesAnErrorOrTheSameBits) {
  const Bits expected = Generate(Load(TinyFolder()), RandomIds(9, 1), 3);
  const std::string whole = TinyFolder().Read("model.safetensors");
  const std::string zeros(whole.size(), '\0');
  for (const std::string change : {"cut", "overwritten", "replaced", "deleted"}) {
    const TempFolder folder;
    TinyMixtral().Save(folder);
    const std::string path = folder / "model.safetensors";
    const Model in_memory = Load(folder, {.devices = "cpu:0,disk"});
    const Model on_disk = Load(folder, {.devices = "disk=1M"});
    const ExpertMap to_disk = ExpertMap::Parse(R"({"placements": [{"devices": ["disk"]}]})");
    if (change == "cut") std::filesystem::resize_file(path, whole.size() / 2);
    if (change == "overwritten") folder.Write("model.safetensors", zeros);
    if (change == "replaced") std::filesystem::rename(folder.Write("new", zeros), path);
    if (change == "deleted") std::filesystem::remove(path);

    EXPECT_EQ(Generate(in_memory, RandomIds(9, 1), 3), expected) << change;
    in_memory.SetExpertMap(to_disk);
    for (const Model* model : {&in_memory, &on_disk}) {
      const auto generate = [&] { return Generate(*model, RandomIds(9, 1), 3); };
      if (change == "cut" || change == "overwritten") {
        EXPECT_TRUE(Fails(generate, MX_ERROR_IO, {"model.safetensors"})) << change;
      } else {
        EXPECT_EQ(generate(), expected) << change;
      }
    }
  }
}

// Sanitizers enlarge frames, run threads of their own, and cannot follow a fork of several threads.
// They also report glibc's own leak of LOCPATH.
#ifndef MX_SANITIZED
// Pashto's decimal point takes two bytes, and in Turkish the small letter of I is not i.
TEST_F(Guest, AnyLocaleGivesTheSameResultsAndIsKept) {
  setenv("LOCPATH", MX_LOCALES, /*replace=*/1);
  for (const char* name : {"ps_AF", "tr_TR"}) {
    std::locale::global(std::locale(name));
    const std::string result = UseEverything();
    const std::string decimal_point = std::localeconv()->decimal_point;
    std::locale::global(std::locale::classic());
    EXPECT_TRUE(result == Expected()) << name;
    EXPECT_NE(decimal_point, ".");
  }
  unsetenv("LOCPATH");
}

TEST_F(Guest, ASmallStackIsEnough) {
  static std::string result;
  RunOnThread(128 << 10, [](void*) -> void* { return &(result = UseEverything()); });
  EXPECT_TRUE(result == Expected());
}

TEST_F(Guest, NoThreadWakesWhileItIsIdle) {
  const Model model = Load(TinyFolder(), {.threads = 4, .devices = "cpu:0,cpu:1,disk"});
  const Queue queue(model);
  const Session session = Start(model, RandomIds(70, 1));
  queue.Submit(session);
  queue.Wait();
  const auto switches_in_a_nap = [] {
    rusage before{};
    rusage after{};
    getrusage(RUSAGE_SELF, &before);
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    getrusage(RUSAGE_SELF, &after);
    return after.ru_nvcsw + after.ru_nivcsw - before.ru_nvcsw - before.ru_nivcsw;
  };
  switches_in_a_nap();  // in which the threads go to sleep
  EXPECT_LE(switches_in_a_nap(), 2);
}

TEST_F(Guest, AForkedChildIsToldSoAndTheParentGoesOn) {
  const std::vector<int32_t> prompt = RandomIds(2000, 1);
  std::optional model = Load(TinyFolder(), {.threads = 3, .devices = "cpu:0,disk"});
  const Tokenizer tokenizer = model->GetTokenizer();
  const Bits expected = Generate(*model, prompt, 1);
  std::optional session = Start(*model, prompt);
  std::optional<Queue> queue(*model);
  queue->Submit(*session);  // so that the fork comes in the middle of a pass

  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    const std::function<void()> calls[] = {
        [&] { session->Step(); },         [&] { queue->Wait(); },    [&] { Session{*model}; },
        [&] { model->SetExpertMap({}); }, [&] { model->Devices(); }, [&] { model->GetProfile(); }};
    const bool refused = std::ranges::all_of(calls, [](const auto& call) -> bool {
      return Fails(call, MX_ERROR_INVALID_ARGUMENT, {"forked"});
    });
    session->Cancel();
    session.reset();
    queue.reset();
    model.reset();
    const bool works = tokenizer.Decode(tokenizer.Encode("the a")) == "the a" &&
                       Generate(Load(TinyFolder()), prompt, 1) == expected;
    _exit(refused && works ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  queue->Wait();
  Bits bits;
  AppendBits(session->Logits(), bits);
  EXPECT_EQ(bits, expected);
}
#endif

}  // namespace
}  // namespace mx::test
