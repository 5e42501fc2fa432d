#include <filesystem>

#include "support/harness.h"

namespace mx::test {
namespace {

constexpr const char* kWordsSchema =
    R"({"type": "array", "minItems": 4, "maxItems": 6, "items": {"type": "string", "maxLength": 5}})";

std::string RestOfAnswer(Session& session) {
  std::string text;
  for (Token token; token.finish == MX_FINISH_NONE;) {
    token = session.Step();
    text += token.text + "|" + std::to_string(token.id) + "|";
  }
  return text;
}

// Random draws, penalties, and stop strings that hold text back.
Session MidAnswer(const Model& model, int steps, const char* schema = nullptr, int64_t seed = 0) {
  static constexpr std::array<mx_string, 2> kStops = {{{"e~~", -1}, {"a~~", -1}}};
  static constexpr std::array kLiked = {Letter('e'), Letter('a')};
  static constexpr std::array kBiases = {4.0F, 4.0F};
  mx_sampling sampling = MX_INIT(mx_sampling);
  sampling.temperature = 1;
  sampling.seed = seed;
  sampling.top_k = 200;
  sampling.repetition_penalty = 1.2;
  sampling.presence_penalty = sampling.frequency_penalty = 0.3;
  sampling.ignore_eos = 1;
  sampling.max_tokens = 40;
  sampling.bias_tokens = kLiked.data();
  sampling.bias_values = kBiases.data();
  sampling.bias_count = 2;
  sampling.stop_strings = kStops.data();
  sampling.stop_string_count = 2;
  sampling.json_schema = schema;
  Session session(model);
  session.SetSampling(sampling);
  session.Append(RandomIds(70, 1));
  for (int step = 0; step < steps; ++step) session.Step();
  return session;
}

class Snapshots : public testing::Test {
 protected:
  // Passes if the file is refused, and a session goes on as if it had not been asked.
  testing::AssertionResult Refuses(const Model& model, const std::string& bytes, mx_code code,
                                   const std::vector<std::string>& parts) {
    Session session = Start(model, RandomIds(2, 5));
    session.Evaluate();
    Session untouched = session.Fork();
    const int64_t kv_bytes = model.Usage().kv_bytes;
    auto result = Fails([&] { session.Restore(folder_.Write("bad", bytes)); }, code, parts);
    EXPECT_EQ(model.Usage().kv_bytes, kv_bytes);
    EXPECT_TRUE(Generate(session, 1) == Generate(untouched, 1));
    return result;
  }

  std::string Saved(const Session& session) {
    session.Save(folder_ / "saved");
    return folder_.Read("saved");
  }

  const Model model_ = Load(TinyFolder(), {.threads = 1});
  const TempFolder folder_;
};

TEST_F(Snapshots, AnAnswerGoesOnFromAnyToken) {
  for (const TempFolder* checkpoint : {&TinyFolder(), &TinySwitchFolder()}) {
    const Model model = Load(*checkpoint, {.kv = MX_KV_Q8, .threads = 1});
    const Model again = Load(*checkpoint, {.kv = MX_KV_Q8, .threads = 1, .max_batch_tokens = 7});
    for (const int steps : {0, 1, 2, 3, 5, 8, 9, 40}) {
      Session session = MidAnswer(model, steps, steps % 2 == 1 ? kWordsSchema : nullptr);
      session.Save(folder_ / "saved");
      Session restored = Start(again, RandomIds(9, 9));
      restored.Restore(folder_ / "saved");
      again.ResetStatistics();
      EXPECT_EQ(RestOfAnswer(restored), RestOfAnswer(session)) << steps;
      if (steps > 0) {
        EXPECT_LE(again.GetProfile().Layer(0).tokens, 40);  // the prompt did not run again
      }
    }
  }
}

TEST_F(Snapshots, KeepLogitsAndEmptySessionsAndMakeTracesAgain) {
  Session session = MidAnswer(model_, 3);
  session.Save(folder_ / "saved");
  Session(model_).Save(folder_ / "empty");
  mx_session_options options = MX_INIT(mx_session_options);
  options.trace_routing = 1;
  Session restored(model_, options);
  restored.Restore(folder_ / "saved");
  EXPECT_TRUE(std::ranges::equal(restored.Logits(), session.Logits()));
  EXPECT_EQ(RestOfAnswer(restored), RestOfAnswer(session));
  EXPECT_GT(restored.Trace(0).values[0], 0);
  restored.Restore(folder_ / "empty");
  EXPECT_THAT(restored.Tokens(), testing::IsEmpty());
}

TEST_F(Snapshots, HoldNothingOfOtherTokens) {
  for (const mx_kv kv : {MX_KV_F16, MX_KV_Q8}) {
    const Model model = Load(TinyFolder(), {.kv = kv});
    Session brief = MidAnswer(model, 0, nullptr, 1);
    brief.Evaluate();
    Session rewound = brief.Fork();
    rewound.Append(RandomIds(30, 2));
    rewound.Evaluate();
    rewound.Rewind(70);
    rewound.Evaluate();
    EXPECT_TRUE(Saved(rewound) == Saved(brief));
  }
}

TEST_F(Snapshots, RestoredPagesAreNotSharedWithOthers) {
  MidAnswer(model_, 1).Save(folder_ / "saved");
  const Model model = Load(TinyFolder(), {.prefix_cache_bytes = 0});
  Session session(model);
  session.Restore(folder_ / "saved");
  session.Append(RandomIds(100, 2));
  session.Step();
  EXPECT_EQ(model.Usage().prefix_cache_bytes, 0);
}

TEST_F(Snapshots, OneThatIsCutOrAlteredAnywhereIsRefused) {
  const std::string good = Saved(MidAnswer(model_, 3, kWordsSchema, 1));
  const size_t page = 64 * model_.Info().kv_bytes_per_token;
  std::vector<size_t> places;
  for (size_t i = 0; i < good.size(); i += i < 60 ? 1 : 1 + i / 8) places.push_back(i);
  for (size_t i = 1; i < 18; ++i)
    places.insert(places.end(), {good.size() - i, good.size() - page - i});
  for (const size_t place : places) {
    EXPECT_TRUE(Refuses(model_, good.substr(0, place), MX_ERROR_BAD_FILE, {"bad"})) << place;
    std::string altered = good;
    altered[place] = static_cast<char>(altered[place] ^ (1 << place % 8));
    EXPECT_TRUE(Refuses(model_, altered, MX_ERROR_BAD_FILE, {"bad"})) << place;
  }
  EXPECT_TRUE(Refuses(model_, good.substr(0, 9000), MX_ERROR_BAD_FILE, {"cut short", "byte"}));
  EXPECT_TRUE(Refuses(model_, good + "x", MX_ERROR_BAD_FILE, {"should end"}));
  EXPECT_TRUE(Refuses(model_, "{}", MX_ERROR_BAD_FILE, {"not a saved session"}));
}

TEST_F(Snapshots, OneFromAnotherModelOrTypeIsRefused) {
  const std::string good = Saved(MidAnswer(model_, 3));
  TinyMixtral tuned;
  for (float& value : tuned.tensors["model.layers.1.self_attn.o_proj.weight"].values)
    value *= 1.01F;
  for (const TinyMixtral& other : {tuned, TinyMixtral(nlohmann::json{{"rope_theta", 500}})}) {
    const TempFolder folder;
    other.Save(folder);
    EXPECT_TRUE(Refuses(Load(folder), good, MX_ERROR_BAD_FILE, {"another model"}));
  }
  EXPECT_TRUE(Refuses(Load(TinyFolder(), {.weights = MX_WEIGHTS_Q8}), good, MX_ERROR_BAD_FILE,
                      {"weights stored", "weights q8"}));
  EXPECT_TRUE(Refuses(Load(TinyFolder(), {.kv = MX_KV_F32}), good, MX_ERROR_BAD_FILE, {"kv f16"}));
  EXPECT_TRUE(
      Refuses(Load(TinyFolder(), {.context_length = 50}), good, MX_ERROR_CONTEXT_FULL, {"50"}));
}

TEST_F(Snapshots, AFailedSaveLeavesNoFile) {
  const Session session = MidAnswer(model_, 1);
  EXPECT_TRUE(Fails([&] { session.Save(folder_.path()); }, MX_ERROR_IO, {"not a regular file"}));
  EXPECT_THROW(session.Save(folder_ / "missing/saved"), Error);
  EXPECT_TRUE(std::filesystem::is_empty(folder_.path()));
}

TEST_F(Snapshots, AStoredVersion1FileStillGoesOn) {
  const TempFolder checkpoint;
  TinyMixtral({{"num_hidden_layers", 1}, {"num_key_value_heads", 1}, {"head_dim", 34}})
      .Save(checkpoint);
  const Model model = Load(checkpoint, {.kv = MX_KV_Q8});
  Session expected = MidAnswer(model, 5, kWordsSchema, 11);
  Session session(model);
  session.Restore(MX_STORED_FILES "/session-v1.pb");
  EXPECT_EQ(session.Info().answer_tokens, 5);
  EXPECT_EQ(RestOfAnswer(session), RestOfAnswer(expected));
}

}  // namespace
}  // namespace mx::test
