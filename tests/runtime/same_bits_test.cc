#include "support/harness.h"

namespace mx::test {
namespace {

// Every weight type, every KV type, and windows that end inside a page and past one.
struct Variant {
  bool bf16;
  mx_weights weights;
  mx_kv kv;
  int window;
};

class SameBits : public testing::TestWithParam<Variant> {
 public:
  SameBits() {
    const Variant variant = GetParam();
    TinyMixtral model(nlohmann::json{{"head_dim", variant.kv == MX_KV_Q8 ? 40 : 18}});
    if (variant.window > 0) model.config["sliding_window"] = variant.window;
    model.bf16 = variant.bf16;
    model.Save(folder_);
  }

  Model LoadWith(int32_t threads, int32_t max_batch_tokens) {
    return Load(folder_, {GetParam().weights, GetParam().kv, threads, max_batch_tokens});
  }

 private:
  TempFolder folder_;
};

TEST_P(SameBits, WhateverTheThreadsChunksAndBatchMates) {
  constexpr int kSteps = 3;
  const Model solo = LoadWith(1, 1);
  std::mt19937 random(1);
  for (int trial = 0; trial < 4; ++trial) {
    const Model model =
        LoadWith(1 + trial, trial == 0 ? 0 : static_cast<int32_t>(2 + random() % 90));
    std::vector<std::vector<int32_t>> prompts;
    std::vector<Session> sessions;
    for (int mate = 0; mate < 2 + 2 * trial; ++mate) {
      prompts.push_back(RandomIds(1 + static_cast<int>(random() % (mate < 2 ? 170 : 9)), random()));
      sessions.push_back(Start(model, prompts.back()));
    }

    std::vector<Bits> bits(sessions.size());
    const Queue queue(model);
    for (int step = 0; step < kSteps; ++step) {
      queue.Submit(sessions);
      while (const auto done = queue.Wait()) ASSERT_FALSE(done->error);
      for (size_t i = 0; i < sessions.size(); ++i) AppendBits(sessions[i].Logits(), bits[i]);
    }
    for (size_t i = 0; i < sessions.size(); ++i) {
      EXPECT_TRUE(bits[i] == Generate(solo, prompts[i], kSteps)) << trial << ", session " << i;
    }
  }
}

TEST_P(SameBits, WhenThreadsShareTheKeysOfALongContext) {
  // The steps cross from the second 512 positions into the third.
  const std::vector<int32_t> prompt = RandomIds(1021, 4);
  const Bits alone = Generate(LoadWith(1, 0), prompt, 6);
  EXPECT_TRUE(Generate(LoadWith(4, 100), prompt, 6) == alone);
}

TEST_P(SameBits, AfterRewindingAnywhere) {
  const Model model = LoadWith(2, 50);
  const std::vector<int32_t> prompt = RandomIds(200, 2);
  Session session = Start(model, prompt);
  Generate(session, 2);
  for (const int length : {200, 193, 192, 129, 128, 65, 64, 1}) {
    session.Rewind(length);
    EXPECT_TRUE(Generate(session, 2) == Generate(model, std::span(prompt).first(length), 2))
        << length;
  }
}

TEST_P(SameBits, BetweenScoringAndStepping) {
  const Model model = LoadWith(2, 0);
  Session stepping = Start(model, RandomIds(3, 3));
  std::vector<float> logprobs(130);
  for (float& logprob : logprobs) logprob = stepping.Step().logprob;

  const std::span<const int32_t> tokens = stepping.Tokens();
  Session scoring = Start(model, tokens.first(3));
  std::vector<float> scores = scoring.Score(tokens.subspan(3, 125));
  for (const float score : scoring.Score(tokens.subspan(128))) scores.push_back(score);
  EXPECT_EQ(scores, logprobs);
}

INSTANTIATE_TEST_SUITE_P(, SameBits,
                         testing::Values(Variant{false, MX_WEIGHTS_STORED, MX_KV_F32, 0},
                                         Variant{true, MX_WEIGHTS_STORED, MX_KV_F16, 8},
                                         Variant{false, MX_WEIGHTS_Q8, MX_KV_F32, 70},
                                         Variant{true, MX_WEIGHTS_Q4, MX_KV_F16, 0},
                                         Variant{false, MX_WEIGHTS_STORED, MX_KV_Q8, 0}),
                         [](const auto& info) { return std::to_string(info.index); });

}  // namespace
}  // namespace mx::test
