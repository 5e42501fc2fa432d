#include <cfenv>
#include <cstddef>

#include "support/harness.h"

namespace mx::test {
namespace {

mx_code CodeOf(mx_error* error) {
  const mx_code code = mx_error_code(error);
  mx_error_free(error);
  return code;
}

TEST(Arguments, NullIsAnErrorAndFreeingItIsNot) {
  const Model model = Load(TinyFolder());
  const Session session = Start(model, RandomIds(3, 1));
  mx_token token = MX_INIT(mx_token);
  mx_model* loaded = nullptr;
  for (mx_error* error :
       {mx_model_load(nullptr, nullptr, &loaded), mx_model_load("x", nullptr, nullptr),
        mx_session_create(model.get(), nullptr, nullptr), mx_session_step(nullptr, &token),
        mx_session_step(session.get(), nullptr), mx_session_append_ids(session.get(), nullptr, 2),
        mx_session_append_text(session.get(), nullptr, -1, 0),
        mx_session_append_text(session.get(), "a", -2, 0),
        mx_session_append_text(session.get(), "a", 1, 64), mx_set_expert_map(nullptr, nullptr),
        mx_get_expert_map(model.get(), nullptr), mx_queue_submit(nullptr, nullptr, 0),
        mx_backend_register(nullptr), mx_profile_write(nullptr, "x")}) {
    EXPECT_EQ(CodeOf(error), MX_ERROR_INVALID_ARGUMENT);
  }
  EXPECT_EQ(loaded, nullptr);
  EXPECT_EQ(session.Tokens().size(), 3);
  mx_model_free(nullptr);
  mx_session_free(nullptr);
  mx_session_cancel(nullptr);
  mx_queue_free(nullptr);
}

TEST(Arguments, StructsOfOtherVersionsWork) {
  struct Newer {
    mx_model_options known = MX_INIT(mx_model_options);
    int64_t added = 0;
  } newer;
  newer.known.struct_size = sizeof newer;
  const std::string path = TinyFolder().path();

  mx_model_info older = {};
  older.struct_size = offsetof(mx_model_info, hidden_size);
  older.hidden_size = -7;
  EXPECT_EQ(CodeOf(mx_model_inspect(path.c_str(), &newer.known, &older)), MX_OK);
  EXPECT_EQ(older.layers, 2);
  EXPECT_EQ(older.hidden_size, -7);

  newer.added = 1;
  EXPECT_EQ(CodeOf(mx_model_inspect(path.c_str(), &newer.known, &older)), MX_ERROR_UNSUPPORTED);
  older.struct_size = 0;
  EXPECT_EQ(CodeOf(mx_model_inspect(path.c_str(), nullptr, &older)), MX_ERROR_INVALID_ARGUMENT);
}

TEST(Arguments, OptionsOutOfRangeAreNamed) {
  const auto refused = [](const test::Setup& setup, const std::string& part) {
    return Fails([&] { Load(TinyFolder(), setup); }, MX_ERROR_INVALID_ARGUMENT, {part});
  };
  EXPECT_TRUE(refused({.weights = static_cast<mx_weights>(3)}, "weights"));
  EXPECT_TRUE(refused({.threads = -1}, "threads"));
  EXPECT_TRUE(refused({.context_length = 4097}, "4096"));
  EXPECT_TRUE(refused({.devices = "cpu:0,cpu:0"}, "twice"));
  EXPECT_TRUE(refused({.devices = "cpu:x"}, "cpu:x"));
  EXPECT_TRUE(refused({.devices = "cpu:0=lots"}, "lots"));
  EXPECT_TRUE(
      Fails([] { Load(TinyFolder(), {.devices = "cuda:0"}); }, MX_ERROR_NOT_FOUND, {"cuda"}));
}

TEST(Arguments, SizesAreReadAsPeopleTypeThem) {
  EXPECT_EQ(ParseSize("8G"), 8LL << 30);
  EXPECT_EQ(ParseSize(" 1.5 GiB "), 3LL << 29);
  EXPECT_EQ(ParseSize("512mb"), 512 << 20);
  EXPECT_EQ(ParseSize("1000"), 1000);
  for (const char* text : {"", "G", "-1G", "1,5G", "8X", "1e30", "nan"}) {
    EXPECT_TRUE(Fails([&] { ParseSize(text); }, MX_ERROR_INVALID_ARGUMENT)) << text;
  }
}

TEST(Arguments, HandlesCanBeFreedInAnyOrder) {
  const Bits expected = Generate(Load(TinyFolder()), RandomIds(4, 1), 2);
  std::optional<Model> model = Load(TinyFolder());
  Session session = Start(*model, RandomIds(4, 1));
  const Tokenizer tokenizer = model->GetTokenizer();
  model.reset();
  EXPECT_EQ(Generate(session, 2), expected);
  EXPECT_EQ(tokenizer.Decode(tokenizer.Encode("the cat")), "the cat");
}

TEST(Arguments, TheHostsRoundingModeChangesNothingAndIsKept) {
  const auto run = [] { return Generate(Load(TinyFolder(), {MX_WEIGHTS_Q8}), RandomIds(9, 1), 2); };
  const Bits expected = run();
  std::fesetround(FE_UPWARD);
  const Bits actual = run();
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(actual, expected);
}

}  // namespace
}  // namespace mx::test
