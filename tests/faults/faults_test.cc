#include <filesystem>
#include <set>

#include <gtest/gtest.h>
#include <mx/mx.hpp>

#include "faults/sweep.h"
#include "support/checkpoints.h"
#include "support/test_plugin.h"

namespace mx::test {
namespace {

using nlohmann::json;
using ModelHandle = std::shared_ptr<mx_model>;
using SessionHandle = std::shared_ptr<mx_session>;

constexpr const char* kEveryDevice = "cpu:0,cpu:1,test:0,disk=1M";
constexpr const char* kSpread = R"({"placements": [{"experts": [0], "devices": ["cpu:0", "cpu:1"]},
    {"experts": [1], "devices": ["test:0"]}, {"experts": [2], "devices": ["disk"]}]})";
constexpr const char* kSpreadAgain = R"({"placements": [{"experts": [0], "devices": ["disk"]},
    {"experts": [1], "devices": ["cpu:1"]}, {"experts": [2], "devices": ["test:0"]}]})";
constexpr const char* kTemplate =
    R"({% if tools %}{{ tools | tojson }}<tool_call>{"name", "arguments"}</tool_call>{% endif %}
    {% for message in messages %}<s>{{ message.role | upper }}: {{ message.content }}{% endfor %})";
constexpr const char* kRequest = R"({"messages": [{"role": "user", "content": "Is it cold?"}],
    "tool_choice": "required", "tools": [{"type": "function", "function": {"name": "weather",
    "parameters": {"type": "object", "properties": {"days": {"enum": [1, 7]}}}}}]})";
constexpr const char* kSchema = R"({"type": "array", "items": {"type": "string"}, "minItems": 3})";
// More than a page of tokens.
constexpr const char* kPrompt =
    "the quick brown fox jumps over the lazy dog, and then it goes back over the dog again";

std::string TokensOf(const SessionHandle& session) {
  const int32_t* ids = nullptr;
  int64_t count = 0;
  mx_error_free(mx_session_get_tokens(session.get(), &ids, &count));
  return {reinterpret_cast<const char*>(ids), count * sizeof *ids};
}

std::string MapOf(const ModelHandle& model) {
  return ExpertMap(detail::Get<mx_expert_map*>(mx_get_expert_map, model.get()))
      .Serialize(MX_FORMAT_BINARY);
}

std::string ContentsOf(const TempFolder& folder) {
  std::set<std::string> files;
  for (const auto& entry : std::filesystem::directory_iterator(folder.path())) {
    files.insert(folder.Read(entry.path().filename().string()));
  }
  return json(files.size()).dump() + *files.begin();
}

void RecordToken(Trial& trial, const mx_token& token) {
  trial.Record(&token.id, sizeof token.id);
  trial.Record(&token.logprob, sizeof token.logprob);
  trial.Record(token.text, token.text_length);
  trial.Record(&token.finish, sizeof token.finish);
}

void TakeSteps(Trial& trial, const SessionHandle& session, int steps) {
  for (int step = 0; step < steps; ++step) {
    mx_token token = MX_INIT(mx_token);
    trial.Call(mx_session_step, session.get(), &token);
    RecordToken(trial, token);
  }
}

// Every stage of the sampler keeps some state.
SessionHandle OpenSession(Trial& trial, const ModelHandle& model, const char* schema = nullptr) {
  const mx_string stop = {"a string that starts in many ways", 33};
  mx_sampling sampling = MX_INIT(mx_sampling);
  sampling.seed = 1;
  sampling.top_p = 0.9F;
  sampling.frequency_penalty = 0.5F;
  sampling.stop_strings = &stop;
  sampling.stop_string_count = 1;
  sampling.json_schema = schema;
  mx_session_options options = MX_INIT(mx_session_options);
  options.sampling = &sampling;
  const auto session = trial.Open(mx_session_free, mx_session_create, model.get(), &options);
  trial.Call(mx_session_append_text, session.get(), kPrompt, -1, 0);
  return session;
}

ModelHandle LoadWith(Trial& trial, const std::string& path, const char* map_text = nullptr) {
  mx_model_options options = MX_INIT(mx_model_options);
  options.threads = map_text != nullptr ? 3 : 1;
  options.chat_template = kTemplate;
  std::shared_ptr<mx_expert_map> map;
  if (map_text != nullptr) {
    map = trial.Open(mx_expert_map_free, mx_expert_map_parse, map_text, std::strlen(map_text));
    options.devices = kEveryDevice;
    options.expert_map = map.get();
  }
  return trial.Open(mx_model_free, mx_model_load, path.c_str(), &options);
}

Script Loading(const std::string& path, const char* map_text = nullptr) {
  return [=](Trial& trial) {
    trial.Begin();
    const ModelHandle model = LoadWith(trial, path, map_text);
    trial.End();
    TakeSteps(trial, OpenSession(trial, model), 1);
  };
}

void SaveSmallMixtral(const TempFolder& folder) {
  TinyMixtral({{"num_hidden_layers", 1},
               {"hidden_size", 32},
               {"intermediate_size", 32},
               {"num_attention_heads", 2},
               {"head_dim", 16},
               {"num_local_experts", 3}})
      .Save(folder, /*shards=*/2);
}

class Faults : public testing::Test {
 protected:
  Faults() {
    SaveSmallMixtral(folder_);
    const auto works = [] { return !Strikes(Fault::kBackendCall); };
    plugin_.on_open = plugin_.on_load = plugin_.on_submit = plugin_.on_wait = works;
  }

  // `use` runs between loading a model, with experts on every kind of device, and freeing it.
  void SweepUse(std::initializer_list<Fault> kinds,
                const std::function<void(Trial&, const ModelHandle&)>& use,
                const char* map_text = kSpread) {
    Sweep(
        [&](Trial& trial) {
          use(trial, LoadWith(trial, folder_.path(), map_text));
          const int64_t on_plugin = plugin_.loads - plugin_.evictions + plugin_.open_devices;
          trial.Record(&on_plugin, sizeof on_plugin);
        },
        kinds);
  }

  TempFolder folder_;
  TempFolder output_;
  TestPlugin plugin_;
};

constexpr std::initializer_list<Fault> kAllFaults = {Fault::kAllocation, Fault::kFile,
                                                     Fault::kThreadStart, Fault::kBackendCall};

TEST_F(Faults, InLoadingAFolder) { Sweep(Loading(folder_.path() + "/", kSpread), kAllFaults); }

TEST_F(Faults, InWritingGguf) {
  const std::string path = output_.Write("model.gguf", "GGUF, but old");
  mx_quantize_options options = MX_INIT(mx_quantize_options);
  options.threads = 1;
  Sweep(
      [&](Trial& trial) {
        output_.Write("model.gguf", "GGUF, but old");
        trial.Watch([&] { return ContentsOf(output_); });
        trial.Begin();
        trial.Call(mx_quantize, folder_.path().c_str(), path.c_str(), &options);
        trial.End();
        const std::string written = ContentsOf(output_);
        trial.Record(written.data(), written.size());
      },
      {Fault::kAllocation, Fault::kFile});
}

TEST_F(Faults, InSteps) {
  SweepUse({Fault::kAllocation, Fault::kFile, Fault::kBackendCall},
           [](Trial& trial, const ModelHandle& model) {
             trial.Begin();
             const SessionHandle session = OpenSession(trial, model);
             trial.Watch([&] { return TokensOf(session); });
             TakeSteps(trial, session, 3);
             const auto fork = trial.Open(mx_session_free, mx_session_fork, session.get(), nullptr);
             TakeSteps(trial, fork, 2);
             trial.Call(mx_session_rewind, session.get(), std::ssize(TokensOf(session)) / 4 - 1);
             TakeSteps(trial, session, 2);
             const std::array ids = {Letter('a'), Letter('b')};
             std::array<float, 2> logprobs{};
             trial.Call(mx_session_score, session.get(), ids.data(), 2, logprobs.data());
             trial.Record(logprobs.data(), sizeof logprobs);
             TakeSteps(trial, OpenSession(trial, model), 1);  // from the prefix cache
             trial.End();
           });
}

TEST_F(Faults, InAQueue) {
  SweepUse(kAllFaults, [](Trial& trial, const ModelHandle& model) {
    const SessionHandle session = OpenSession(trial, model);
    trial.Watch([&] { return TokensOf(session); });
    trial.Begin();
    const auto queue = trial.Open(mx_queue_free, mx_queue_create, model.get(), 4);
    for (int step = 0; step < 3; ++step) {
      mx_token token = MX_INIT(mx_token);
      trial.Call([&] {
        mx_session* const sessions[] = {session.get()};
        mx_completion done = MX_INIT(mx_completion);
        mx_error* error = mx_queue_submit(queue.get(), sessions, 1);
        if (error == nullptr) error = mx_queue_wait(queue.get(), -1, &done, &token);
        return error != nullptr ? error : done.error;
      });
      RecordToken(trial, token);
    }
    trial.End();
  });
}

TEST_F(Faults, InAChatThatCallsATool) {
  SweepUse(
      {Fault::kAllocation},
      [](Trial& trial, const ModelHandle& model) {
        const SessionHandle session = OpenSession(trial, model);
        trial.Watch([&] { return TokensOf(session); });
        trial.Begin();
        trial.Call(mx_session_set_chat, session.get(), kRequest, -1);
        TakeSteps(trial, session, 12);
        trial.RecordBuffer(mx_session_get_reply, session.get());
        trial.End();
      },
      nullptr);
}

TEST_F(Faults, InARemap) {
  SweepUse({Fault::kAllocation, Fault::kFile, Fault::kBackendCall},
           [](Trial& trial, const ModelHandle& model) {
             const SessionHandle session = OpenSession(trial, model);
             const auto map = trial.Open(mx_expert_map_free, mx_expert_map_parse, kSpreadAgain,
                                         std::strlen(kSpreadAgain));
             trial.Watch([&] { return MapOf(model); });
             trial.Begin();
             trial.Call(mx_set_expert_map, model.get(), map.get());
             trial.Call(mx_set_expert_map, model.get(), nullptr);
             trial.End();
             TakeSteps(trial, session, 2);
           });
}

TEST_F(Faults, InProfilingAndPlanning) {
  SweepUse(
      {Fault::kAllocation, Fault::kFile},
      [&](Trial& trial, const ModelHandle& model) {
        TakeSteps(trial, OpenSession(trial, model), 1);
        const std::string path = output_ / "profile.json";
        trial.Begin();
        const auto taken =
            trial.Open(mx_profile_free, mx_model_get_profile, model.get(), /*reset=*/1);
        trial.Call(mx_profile_write, taken.get(), path.c_str());
        const auto read = trial.Open(mx_profile_free, mx_profile_read, path.c_str());
        const auto map = trial.Open(mx_expert_map_free, [&](mx_expert_map** out) {
          return mx_plan_expert_map(read.get(), nullptr, out, nullptr);
        });
        trial.RecordBuffer(mx_expert_map_serialize, map.get(), MX_FORMAT_JSON);
        trial.End();
        mx_layer_statistics layer = MX_INIT(mx_layer_statistics);
        trial.Call(mx_profile_get_layer, read.get(), 0, &layer);
        trial.Record(layer.expert_tokens, 3 * sizeof(int64_t));
      },
      nullptr);
}

TEST_F(Faults, InSavingAndRestoring) {
  SweepUse(
      {Fault::kAllocation, Fault::kFile},
      [&](Trial& trial, const ModelHandle& model) {
        const SessionHandle saved = OpenSession(trial, model, kSchema);
        const SessionHandle restored = OpenSession(trial, model);
        TakeSteps(trial, saved, 3);
        const std::string path = output_.Write("session", "old");
        trial.Watch([&] { return ContentsOf(output_) + TokensOf(restored); });
        trial.Begin();
        trial.Call(mx_session_save, saved.get(), path.c_str());
        trial.Call(mx_session_restore, restored.get(), path.c_str());
        trial.End();
        TakeSteps(trial, restored, 3);
      },
      nullptr);
}

TEST_F(Faults, InAnEncoderDecoder) {
  TinySwitch({{"num_layers", 2}, {"d_model", 16}, {"d_ff", 16}, {"num_experts", 2}}).Save(output_);
  Sweep(
      [&](Trial& trial) {
        const SessionHandle session = OpenSession(trial, LoadWith(trial, output_.path()));
        trial.Watch([&] { return TokensOf(session); });
        trial.Begin();
        trial.RecordBuffer(mx_session_embed, session.get(), MX_POOLING_MEAN);
        TakeSteps(trial, session, 2);
        trial.End();
      },
      {Fault::kAllocation});
}

bool SweepFirstUseOfEverything() {
  const TempFolder folder;
  SaveSmallMixtral(folder);
  return SweepFirstUse([&](Trial& trial) {
    trial.Begin();
    const auto map =
        trial.Open(mx_expert_map_free, mx_expert_map_parse, kSpread, std::strlen(kSpread));
    trial.RecordBuffer(mx_expert_map_serialize, map.get(), MX_FORMAT_JSON);
    const SessionHandle session = OpenSession(trial, LoadWith(trial, folder.path()));
    trial.Call(mx_session_set_chat, session.get(), kRequest, -1);
    TakeSteps(trial, session, 2);
    trial.Call(mx_session_save, session.get(), (folder / "session").c_str());
    trial.End();
  });
}

TEST(FaultsOnFirstUse, InEverything) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // which starts the program afresh
  EXPECT_EXIT(_exit(SweepFirstUseOfEverything() ? 0 : 1), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace mx::test
