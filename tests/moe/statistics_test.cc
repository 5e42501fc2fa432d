#include "support/harness.h"

namespace mx::test {
namespace {

constexpr std::string_view kStored = MX_STORED_FILES;

TEST(Statistics, AgreeWithTheTrace) {
  constexpr int kTokens = 70;
  const Model model = Load(TinyFolder(), {.max_batch_tokens = 16});
  mx_session_options options = MX_INIT(mx_session_options);
  options.trace_routing = 1;
  Session session(model, options);
  session.Append(RandomIds(kTokens, 1));
  session.Step();

  const Profile profile = model.GetProfile();
  for (int64_t layer = 0; layer < 2; ++layer) {
    std::vector<int64_t> counts(8);
    std::vector<int64_t> pairs(64);
    for (int position = 0; position < kTokens; ++position) {
      const Ranking trace = session.Trace(position);
      const int32_t first = trace.ids[2 * layer];
      const int32_t second = trace.ids[2 * layer + 1];
      EXPECT_NEAR(trace.values[2 * layer] + trace.values[2 * layer + 1], 1, 1e-6);
      ++counts[first], ++counts[second], ++pairs[first * 8 + second], ++pairs[second * 8 + first];
    }
    const mx_layer_statistics statistics = profile.Layer(layer);
    EXPECT_EQ(statistics.tokens, kTokens);
    EXPECT_EQ(statistics.dropped, 0);
    EXPECT_EQ(std::vector(statistics.expert_tokens, statistics.expert_tokens + 8), counts);
    EXPECT_EQ(profile.Pairs(layer), pairs);
  }
  EXPECT_EQ(profile.Device(0).rows, 2 * kTokens + 2);
  EXPECT_GT(profile.Device(0).seconds, 0);

  EXPECT_TRUE(Fails([&] { session.Trace(kTokens); }, MX_ERROR_INVALID_ARGUMENT, {"position 70"}));
  EXPECT_TRUE(
      Fails([&] { Session(model).Trace(0); }, MX_ERROR_INVALID_ARGUMENT, {"trace_routing"}));
  EXPECT_TRUE(Fails([&] { profile.Layer(2); }, MX_ERROR_INVALID_ARGUMENT, {"layer 2"}));
}

TEST(Statistics, ResetStartsAgainAndLeavesProfilesAlone) {
  const Model model = Load(TinyFolder());
  Generate(model, RandomIds(10, 1), 1);
  const Profile first = model.GetProfile(/*reset=*/true);
  Generate(model, RandomIds(4, 1), 1);
  EXPECT_EQ(first.Layer(1).tokens, 10);
  EXPECT_EQ(model.GetProfile().Layer(1).tokens, 4);
  model.ResetStatistics();
  EXPECT_EQ(model.GetProfile().Layer(1).balance, 0);
  EXPECT_EQ(model.GetProfile().Device(0).rows, 0);
}

TEST(Statistics, ProfilesRoundTripAndDamagedOnesAreRefused) {
  const Model model = Load(TinyFolder());
  Generate(model, RandomIds(10, 1), 1);
  const std::string binary = model.GetProfile().Serialize(MX_FORMAT_BINARY);
  const std::string text = Profile::Parse(binary).Serialize(MX_FORMAT_JSON);
  EXPECT_EQ(Profile::Parse(text).Serialize(MX_FORMAT_BINARY), binary);
  for (size_t size = 0; size < binary.size(); ++size) {
    EXPECT_TRUE(Fails([&] { Profile::Parse(binary.substr(0, size)); }, MX_ERROR_BAD_FILE)) << size;
  }
  EXPECT_TRUE(Fails([&] { ExpertMap::Parse(binary); }, MX_ERROR_BAD_FILE, {"not an expert map"}));

  const std::vector<std::pair<std::string, nlohmann::json>> damage = {
      {"/layers/1/expert_tokens", {1, 2}}, {"/layers/0/expert_tokens/3", -1},
      {"/layers/0/pairs/0/second", 8},     {"/layers/1/layer", 0},
      {"/experts_per_token", 0},           {"/devices/0/speed", 0},
      {"/devices/0/name", "\x1b[2J"}};
  for (const auto& [place, value] : damage) {
    nlohmann::json damaged = nlohmann::json::parse(text);
    damaged[nlohmann::json::json_pointer(place)] = value;
    EXPECT_TRUE(Fails([&] { Profile::Parse(damaged.dump()); }, MX_ERROR_BAD_FILE)) << place;
  }
}

// These files were written by the first version of each format. Never regenerate them.
TEST(StoredFiles, VersionOneKeepsOpening) {
  for (const std::string ending : {".pb", ".json"}) {
    const ExpertMap map = ExpertMap::Read(std::string(kStored).append("/map-v1").append(ending));
    EXPECT_EQ(map.Lookup(0, 0), "cpu:0,cpu:1");
    EXPECT_EQ(map.Lookup(0, 1), "cpu:1");

    const Profile profile =
        Profile::Read(std::string(kStored).append("/profile-v1").append(ending));
    const mx_layer_statistics layer = profile.Layer(0);
    EXPECT_EQ(layer.tokens, 10);
    EXPECT_EQ(layer.dropped, 1);
    EXPECT_EQ(layer.expert_tokens[2], 3);
    EXPECT_DOUBLE_EQ(layer.mean_probabilities[1], 0.3);
    EXPECT_DOUBLE_EQ(layer.balance, 3 * (0.5 * 0.5 + 0.35 * 0.3 + 0.15 * 0.2));
    EXPECT_EQ(profile.Pairs(0)[1], 7);
    EXPECT_STREQ(profile.Device(1).name, "cpu:1");
    EXPECT_EQ(profile.Device(1).seconds, 0.25);
    EXPECT_EQ(profile.PlanExpertMap().report.new_copies, 0);
  }
}

}  // namespace
}  // namespace mx::test
