#include <pthread.h>

#include <array>

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>
#include <sentencepiece_model.pb.h>
#include <utf8proc.h>

#include "base/error.h"
#include "text/json_tokenizer.h"
#include "text/regex.h"
#include "text/sentencepiece_tokenizer.h"
#include "text/utf8.h"

namespace mx {
namespace {

using sentencepiece::ModelProto;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

void AddPiece(ModelProto& model, const std::string& text, ModelProto::SentencePiece::Type type) {
  ModelProto::SentencePiece& piece = *model.add_pieces();
  piece.set_piece(text);
  piece.set_type(type);
}

// "<unk>", "a" and "b".
ModelProto ThreePieces() {
  ModelProto model;
  AddPiece(model, "<unk>", ModelProto::SentencePiece::UNKNOWN);
  AddPiece(model, "a", ModelProto::SentencePiece::NORMAL);
  AddPiece(model, "b", ModelProto::SentencePiece::NORMAL);
  model.mutable_normalizer_spec()->set_add_dummy_prefix(false);
  return model;
}

std::vector<int32_t> EncodeWith(const ModelProto& model, std::string_view text) {
  return OpenSentencePiece(model, "test", {})->Encode(text, {});
}

// The root's children are at 256, and "a" leads on to `node`, whose value is `replacement`.
std::string MapOfA(uint32_t node, uint32_t replacement) {
  constexpr uint32_t kLeaf = 1U << 31;
  constexpr uint32_t kPlace = 256 ^ 'a';
  std::array<uint32_t, 1 + 768> words{};
  words.fill(kLeaf | replacement);
  words[0] = 768 * 4;
  words[1] = 256 << 10;
  words[1 + kPlace] = (kPlace ^ node) << 10 | 0x100 | 'a';
  return std::string(reinterpret_cast<const char*>(words.data()), sizeof words) + 'b' + '\0';
}

TEST(SentencePiece, ACharacterMapMustKeepSearchesWithinItself) {
  ModelProto model = ThreePieces();
  model.mutable_normalizer_spec()->set_precompiled_charsmap(MapOfA(512, 0));
  EXPECT_THAT(EncodeWith(model, "aa"), ElementsAre(2, 2));

  const std::string sound = MapOfA(512, 0);
  for (const std::string& map : {MapOfA(768, 0), MapOfA(512, 2), /* a cycle */ MapOfA(256, 0),
                                 sound.substr(0, sound.size() - 1), sound.substr(0, 3000)}) {
    model.mutable_normalizer_spec()->set_precompiled_charsmap(map);
    EXPECT_THAT([&] { EncodeWith(model, "a"); }, ThrowsMessage<Error>(HasSubstr("character map")));
  }
}

TEST(SentencePiece, PiecesThatTheLibraryCannotHoldAreRefused) {
  ModelProto nested = ThreePieces();
  for (size_t length = 1; length <= 64; ++length)
    AddPiece(nested, std::string(length, 'x'), ModelProto::SentencePiece::USER_DEFINED);
  nested.mutable_trainer_spec()->set_model_type(sentencepiece::TrainerSpec::BPE);
  EXPECT_THAT(EncodeWith(nested, std::string(64, 'x')), ElementsAre(66));
  AddPiece(nested, std::string(65, 'x'), ModelProto::SentencePiece::USER_DEFINED);
  EXPECT_THAT([&] { EncodeWith(nested, "x"); }, ThrowsMessage<Error>(HasSubstr("limit of 64")));

  for (const auto& [text, fault] :
       {std::pair(std::string(257, 'x'), "limit of 256"), {std::string(1, '\0'), "NUL"}}) {
    ModelProto model = ThreePieces();
    AddPiece(model, text, ModelProto::SentencePiece::NORMAL);
    EXPECT_THAT([&] { EncodeWith(model, "a"); }, ThrowsMessage<Error>(HasSubstr(fault)));
  }
}

TEST(SentencePiece, AControlTokenOfOneCharacterStaysText) {
  ModelProto model = ThreePieces();
  model.mutable_trainer_spec()->set_model_type(sentencepiece::TrainerSpec::BPE);
  AddPiece(model, "c", ModelProto::SentencePiece::CONTROL);
  EXPECT_THAT(EncodeWith(model, "acb"), ElementsAre(1, 0, 2));
}

std::string Copies(std::string_view unit, int count) {
  std::string text;
  for (int i = 0; i < count; ++i) text += unit;
  return text;
}

// In quadratic time, each of these two would take a minute.
TEST(SentencePiece, ALongRunOfUnknownCharactersIsOneToken) {
  EXPECT_THAT(EncodeWith(ThreePieces(), "a" + Copies("漢", 300'000) + "b"), ElementsAre(1, 0, 2));
}

TEST(Normalize, OrdersALongRunOfMarks) {
  EXPECT_TRUE(Normalize("x" + Copies("\u0301\u0323", 100'000), NormalForm::kNfd) ==
              "x" + Copies("\u0323", 100'000) + Copies("\u0301", 100'000));
}

RC_GTEST_PROP(Normalize, AgreesWithUtf8procsOwnOrdering, ()) {
  std::string text;
  for (const char* part :
       *rc::gen::container<std::vector<const char*>>(rc::gen::element<const char*>(
           "e", "é", "\u0301", "\u0323", "\u0344", "\u0F73", "\u1100", "\u1161", "한", "\uFDFA"))) {
    text += part;
  }
  for (const auto& [form, function] : {std::pair(NormalForm::kNfc, &utf8proc_NFC),
                                       {NormalForm::kNfd, &utf8proc_NFD},
                                       {NormalForm::kNfkc, &utf8proc_NFKC},
                                       {NormalForm::kNfkd, &utf8proc_NFKD}}) {
    const std::unique_ptr<uint8_t, void (*)(void*)> expected(
        function(reinterpret_cast<const uint8_t*>(text.c_str())), std::free);
    RC_ASSERT(Normalize(text, form) == std::string(reinterpret_cast<const char*>(expected.get())));
  }
}

TEST(Regex, ALongPatternTakesLittleOfTheCallersStack) {
  pthread_attr_t small;
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, 128 << 10);
  const auto run = [](void*) -> void* {
    EXPECT_TRUE(Regex(Copies("a?", 2000) + "b", "test").IsIn("b"));
    return nullptr;
  };
  pthread_t thread{};
  ASSERT_EQ(pthread_create(&thread, &small, run, nullptr), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&small);
}

TEST(Regex, StepsAreLimitedByTheLengthOfTheText) {
  EXPECT_TRUE(Regex(R"(\s*[\r\n]+|\s+(?!\S))", "test").IsIn(std::string(11 << 20, ' ') + "x"));
  EXPECT_THAT([] { Regex("(a|aa)+[bc]", "test").IsIn(Copies("a", 60)); },
              ThrowsMessage<Error>(HasSubstr("limit")));
}

TEST(Unigram, OfTwoPiecesWithOneTextTheLaterCounts) {
  const Json file = Json::Parse(R"({"model": {"unk_id": 0, "vocab":
      [["?", 0], ["a", -1], ["", 0], ["é", -1], ["aé", -1], ["a", -2], ["aéé!", 0]]}})",
                                "test");
  EXPECT_THAT(OpenJsonTokenizer(file)->Encode("aaééx", {}), ElementsAre(5, 4, 3, 0));
}

}  // namespace
}  // namespace mx
