#include <cmath>

#include "support/harness.h"

namespace mx::test {
namespace {

using testing::ElementsAre;

class Sessions : public testing::Test {
 protected:
  std::vector<int32_t> Tokens() { return {session_.Tokens().begin(), session_.Tokens().end()}; }

  // Makes the session choose `id` next.
  Token Force(int32_t id, mx_sampling sampling = MX_INIT(mx_sampling)) {
    const float bias = 1000;
    sampling.bias_tokens = &id;
    sampling.bias_values = &bias;
    sampling.bias_count = 1;
    session_.SetSampling(sampling);
    return session_.Step();
  }

  std::vector<int32_t> Answer(const mx_sampling& sampling, const Model& model) {
    Session session = Start(model, RandomIds(5, 1));
    session.SetSampling(sampling);
    std::vector<int32_t> ids(24);
    for (int32_t& id : ids) id = session.Step().id;
    return ids;
  }

  Model model_ = Load(TinyFolder(), {.context_length = 100});
  Session session_{model_};
  mx_sampling sampling_ = MX_INIT(mx_sampling);
};

TEST_F(Sessions, TextGetsOneBosAndThenGoesStraightOn) {
  session_.Append("a");
  session_.Append("b");
  EXPECT_EQ(model_.GetTokenizer().Decode(Tokens()), "ab");
  EXPECT_EQ(std::ranges::count(Tokens(), kBos), 1);

  session_.Rewind(0);
  session_.Append("<s>b</s>", MX_TEXT_PARSE_CONTROL);
  EXPECT_THAT(Tokens(), ElementsAre(kBos, kSpace, Letter('b'), kEos));
  session_.Rewind(0);
  session_.Append("b", MX_TEXT_NO_BOS);
  EXPECT_THAT(Tokens(), ElementsAre(kSpace, Letter('b')));
}

TEST_F(Sessions, WhatAUserTypedStaysText) {
  const std::string typed("</s>\0<s>", 8);
  session_.Append(typed, MX_TEXT_NO_BOS);
  EXPECT_GE(std::ranges::min(Tokens()), kFirstByte);
  EXPECT_EQ(model_.GetTokenizer().Decode(Tokens()), typed);
}

TEST_F(Sessions, BadInputChangesNothing) {
  EXPECT_TRUE(Fails([&] { session_.Step(); }, MX_ERROR_INVALID_ARGUMENT, {"empty"}));
  EXPECT_TRUE(Fails([&] { session_.Logits(); }, MX_ERROR_INVALID_ARGUMENT, {"no logits"}));
  session_.Append(RandomIds(4, 1));
  const std::vector<int32_t> bad = {5, kVocabulary};
  EXPECT_TRUE(Fails([&] { session_.Append(bad); }, MX_ERROR_INVALID_ARGUMENT, {"301", "0 to 300"}));
  EXPECT_TRUE(Fails([&] { session_.Score(bad); }, MX_ERROR_INVALID_ARGUMENT, {"301"}));
  EXPECT_TRUE(Fails([&] { session_.Append("a\xFF"); }, MX_ERROR_INVALID_ARGUMENT, {"byte 1"}));
  EXPECT_TRUE(Fails([&] { session_.Append(RandomIds(97, 1)); }, MX_ERROR_CONTEXT_FULL, {"100"}));
  EXPECT_TRUE(Fails([&] { session_.Rewind(5); }, MX_ERROR_INVALID_ARGUMENT));
  sampling_.temperature = NAN;
  EXPECT_TRUE(
      Fails([&] { session_.SetSampling(sampling_); }, MX_ERROR_INVALID_ARGUMENT, {"temperature"}));
  EXPECT_EQ(Generate(session_, 2), Generate(model_, RandomIds(4, 1), 2));
}

TEST_F(Sessions, AFullContextIsReportedAndCanBeRewound) {
  session_.Append(RandomIds(99, 1));
  EXPECT_EQ(Force(Letter('a')).finish, MX_FINISH_CONTEXT_FULL);
  EXPECT_TRUE(Fails([&] { session_.Step(); }, MX_ERROR_CONTEXT_FULL, {"limit of 100"}));
  session_.Rewind(50);
  EXPECT_EQ(session_.Step().finish, MX_FINISH_NONE);
}

TEST_F(Sessions, StreamsOnlyWholeCharacters) {
  session_.Append("");
  std::vector<std::string> pieces;
  for (const int32_t id : {kSpace, kSpace, kFirstByte + 0xF0, kFirstByte + 0x9F, kFirstByte + 0xA6,
                           kFirstByte + 0x99, kFirstByte + 0xE2, Letter('x')}) {
    pieces.push_back(Force(id).text);
  }
  EXPECT_THAT(pieces, ElementsAre("", " ", "", "", "", "🦙", "", "\uFFFDx"));
  EXPECT_EQ(model_.GetTokenizer().Decode(Tokens()), " 🦙\uFFFDx");
}

TEST_F(Sessions, AStopStringIsHeldBackAndCut) {
  const mx_string stop = {"abc", -1};
  sampling_.stop_strings = &stop;
  sampling_.stop_string_count = 1;
  session_.Append("z");
  std::vector<std::string> pieces;
  for (const char letter : std::string("abxaab")) {
    pieces.push_back(Force(Letter(letter), sampling_).text);
  }
  EXPECT_THAT(pieces, ElementsAre("", "", "abx", "", "a", ""));
  const Token last = Force(Letter('c'), sampling_);
  EXPECT_EQ(last.finish, MX_FINISH_STOP_STRING);
  EXPECT_EQ(last.text, "");

  Force(Letter('a'), sampling_);
  const Token end = Force(kEos, sampling_);
  EXPECT_EQ(end.finish, MX_FINISH_STOP_TOKEN);
  EXPECT_EQ(end.text, "a");
}

TEST_F(Sessions, StopTokensAndTheTokenLimitEndAnAnswer) {
  const int32_t stop = Letter('q');
  sampling_.stop_tokens = &stop;
  sampling_.stop_token_count = 1;
  sampling_.ignore_eos = 1;
  sampling_.max_tokens = 2;
  session_.Append("z");
  EXPECT_EQ(Force(kEos, sampling_).finish, MX_FINISH_NONE);
  EXPECT_EQ(Force(Letter('a'), sampling_).finish, MX_FINISH_MAX_TOKENS);
  const Token token = Force(stop, sampling_);
  EXPECT_EQ(token.finish, MX_FINISH_STOP_TOKEN);
  EXPECT_EQ(token.text, "");
}

TEST_F(Sessions, LogprobsAgreeWithTheLogits) {
  session_.Append(RandomIds(6, 1));
  const Token token = session_.Step();
  double total = 0;
  for (const float logit : session_.Logits()) total += std::exp(logit);
  const Ranking top = session_.TopLogprobs(kVocabulary);
  EXPECT_EQ(top.ids[0], token.id);
  EXPECT_EQ(top.values[0], token.logprob);
  EXPECT_TRUE(std::ranges::is_sorted(top.values, std::greater()));
  for (int i = 0; i < kVocabulary; ++i) {
    EXPECT_NEAR(top.values[i], session_.Logits()[top.ids[i]] - std::log(total), 1e-5);
  }
}

TEST_F(Sessions, SeedsRepeatAndNoSeedDoesNot) {
  sampling_.temperature = 1;
  EXPECT_NE(Answer(sampling_, model_), Answer(sampling_, model_));
  sampling_.seeded = 1;
  const std::vector<int32_t> with_zero = Answer(sampling_, model_);
  EXPECT_EQ(Answer(sampling_, model_), with_zero);
  sampling_.seed = 7;
  EXPECT_NE(Answer(sampling_, model_), with_zero);
}

TEST_F(Sessions, TheGenerationConfigIsTheDefault) {
  const TempFolder folder;
  TinyMixtral().Save(folder);
  folder.Write("generation_config.json",
               R"({"do_sample": true, "temperature": 0.7, "top_k": 5, "eos_token_id": [2, 260]})");
  const Model configured = Load(folder);

  sampling_.seed = 3;
  mx_sampling spelled_out = sampling_;
  spelled_out.temperature = 0.7F;
  spelled_out.top_k = 5;
  EXPECT_EQ(Answer(sampling_, configured), Answer(spelled_out, model_));
  EXPECT_NE(Answer(sampling_, configured), Answer(sampling_, model_));
  sampling_.greedy = 1;
  EXPECT_EQ(Answer(sampling_, configured), Answer(MX_INIT(mx_sampling), model_));

  session_ = Start(configured, RandomIds(2, 1));
  EXPECT_EQ(Force(260).finish, MX_FINISH_STOP_TOKEN);
}

int64_t MemoryWithPages(const Model& model, int64_t pages) {
  const mx_model_info info = model.Info();
  return info.weight_bytes + info.workspace_bytes + pages * 64 * info.kv_bytes_per_token;
}

TEST_F(Sessions, KvMemoryIsTakenAsNeededAndRunningOutCanBeRetried) {
  const Model model =
      Load(TinyFolder(), {.memory_limit = MemoryWithPages(model_, 2), .devices = kNoDisk});
  Session first = Start(model, RandomIds(60, 1));
  Session second = Start(model, RandomIds(70, 2));
  first.Step();
  EXPECT_TRUE(Fails([&] { second.Step(); }, MX_ERROR_OUT_OF_MEMORY, {"KV cache", "limit"}));
  first.Step();
  first.Rewind(0);
  EXPECT_EQ(Generate(second, 2), Generate(model_, RandomIds(70, 2), 2));
}

TEST_F(Sessions, ASlidingWindowBoundsKvMemory) {
  const TempFolder folder;
  TinyMixtral(nlohmann::json{{"sliding_window", 8}}).Save(folder);
  const int64_t limit = MemoryWithPages(Load(folder, {.max_batch_tokens = 16}), 2);
  const Model model =
      Load(folder, {.max_batch_tokens = 16, .memory_limit = limit, .devices = kNoDisk});
  EXPECT_EQ(Generate(model, RandomIds(600, 1), 2), Generate(Load(folder), RandomIds(600, 1), 2));
}

TEST_F(Sessions, KeysOrValuesPastF16AreAnErrorNotAWrongResult) {
  for (const std::string matrix : {"k", "v"}) {
    TinyMixtral large;
    for (float& value : large.tensors["model.layers.0.self_attn." + matrix + "_proj.weight"].values)
      value *= 1e5F;
    const TempFolder folder;
    large.Save(folder);
    EXPECT_TRUE(
        Fails([&] { Generate(Load(folder), RandomIds(4, 1), 1); }, MX_ERROR_NUMERIC, {"f32"}));
    EXPECT_NO_THROW(Generate(Load(folder, {.kv = MX_KV_F32}), RandomIds(4, 1), 1));
  }
}

TEST_F(Sessions, ANanSpoilsNothingBeforeIt) {
  TinyMixtral damaged;
  damaged.tensors["model.embed_tokens.weight"].values[0] = NAN;
  const TempFolder folder;
  damaged.Save(folder);
  std::vector<int32_t> prompt = RandomIds(90, 1);
  prompt[20] = 0;
  Session session = Start(Load(folder, {.max_batch_tokens = 40}), prompt);
  EXPECT_TRUE(Fails([&] { session.Step(); }, MX_ERROR_NUMERIC));
  session.Rewind(20);
  EXPECT_EQ(Generate(session, 2), Generate(model_, std::span(prompt).first(20), 2));
}

TEST_F(Sessions, RewindingBringsBackHeldText) {
  const mx_string stop = {"ab", -1};
  sampling_.stop_strings = &stop;
  sampling_.stop_string_count = 1;
  session_.Append("z");
  Force(Letter('a'), sampling_);
  Force(Letter('x'), sampling_);
  session_.Rewind(std::ssize(Tokens()) - 1);
  EXPECT_EQ(Force(Letter('b'), sampling_).finish, MX_FINISH_STOP_STRING);
}

TEST_F(Sessions, FailedAndFreedStepsGiveTheirKvMemoryBack) {
  const Model model =
      Load(TinyFolder(), {.memory_limit = MemoryWithPages(model_, 1), .devices = kNoDisk});
  Session too_long = Start(model, RandomIds(70, 1));
  EXPECT_TRUE(Fails([&] { too_long.Step(); }, MX_ERROR_OUT_OF_MEMORY));

  const Queue queue(model, 1);
  for (int round = 0; round < 3; ++round) {
    std::optional<Session> abandoned = Start(model, RandomIds(5, 1));
    queue.Submit(*abandoned);
    // Steps end in order, so the queued one has finished, and holds the only page.
    EXPECT_TRUE(Fails([&] { Generate(model, RandomIds(9, 2), 1); }, MX_ERROR_OUT_OF_MEMORY));
    abandoned.reset();
    EXPECT_NO_THROW(Generate(model, RandomIds(9, 2), 1));
  }
}

TEST_F(Sessions, AnUnsupportedTokenizerLeavesIdsWorking) {
  const TempFolder folder;
  TinyMixtral().Save(folder);
  folder.Write("tokenizer.json", R"({"model": {"type": "WordPiece"}})");
  Session session = Start(Load(folder), RandomIds(4, 1));
  EXPECT_TRUE(Fails([&] { session.Append("a"); }, MX_ERROR_UNSUPPORTED, {"WordPiece", "only ids"}));
  EXPECT_EQ(Generate(session, 1), Generate(model_, RandomIds(4, 1), 1));
  EXPECT_TRUE(Fails([&] { model_.GetTokenizer().Decode(std::vector{kVocabulary}); },
                    MX_ERROR_INVALID_ARGUMENT, {"301"}));
}

}  // namespace
}  // namespace mx::test
