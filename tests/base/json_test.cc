#include "base/json.h"

#include <bit>
#include <cmath>
#include <format>

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace mx {
namespace {

std::string JsonFault(std::string_view text, int64_t max_values = 100) {
  try {
    Json::Parse(text, "a.json", max_values);
  } catch (const Error& error) {
    return error.what();
  }
  return "no fault";
}

RC_GTEST_PROP(JsonText, KeepsEveryBitOfANumber, (uint64_t bits)) {
  const auto number = std::bit_cast<double>(bits * 0x9E3779B97F4A7C15);
  RC_PRE(std::isfinite(number));
  const Json parsed = Json::Parse(std::format("{:.25e}", number), "");
  RC_ASSERT(parsed.Number() == number);
  RC_ASSERT(nlohmann::json::parse(parsed.Text()).get<double>() == number);
}

RC_GTEST_PROP(JsonText, ReadsAndWritesAsAnotherLibraryDoes,
              (const std::vector<std::string>& texts)) {
  nlohmann::json theirs = {{"whole", {INT64_MIN, INT64_MAX, UINT64_MAX}}, {"empty", {{"{", "["}}}};
  for (const std::string& text : texts) theirs[text] = {text, texts.size(), nullptr, true, 0.5};
  for (const bool escaped : {false, true}) {
    const std::string text = theirs.dump(1, ' ', escaped, nlohmann::json::error_handler_t::replace);
    RC_ASSERT(nlohmann::json::parse(Json::Parse(text, "").Text()) == nlohmann::json::parse(text));
  }
}

TEST(JsonText, KeepsTheOrderOfKeysAndTheKindOfNumbers) {
  EXPECT_EQ(Json::Parse("\xEF\xBB\xBF {\"b\": 1e1, \"a\": [10, 0.5, 1e-999]}\r\n", "").Text(),
            R"({"b":10.0,"a":[10,0.5,0.0]})");
}

TEST(JsonText, AMessageShowsInvisibleCharacters) {
  EXPECT_THAT(
      [] { Json::Parse(R"({"act": ["si\u200blu", 0.5]})", "a.json")["act"].RejectAsUnsupported(); },
      testing::ThrowsMessage<Error>(testing::HasSubstr(R"(act is ["si\u{200b}lu",0.5])")));
}

TEST(JsonText, FaultsNameTheirCauseAndPlace) {
  const std::pair<std::string, const char*> cases[] = {
      {"{\n \"a\": 1,\n}", "line 3, column 1"},
      {"{\"a\": [1, 2", "it ends too soon"},
      {"", "it ends too soon"},
      {"{} {}", "more text follows"},
      {"{\"a\": NaN}", "Python's NaN"},
      {"[-Infinity]", "Python's -Infinity"},
      {"[1e999]", "the number 1e999 is too large"},
      {"[0.1e99999999999]", "is too large"},
      {"[" + std::string(400, '9') + "]", "is too large"},
      {"[\"\xFF\"]", "line 1"},
      {R"(["\ud800"])", "line 1"},
      {std::string("[1]\0", 4), "NUL"},
      {std::string(65, '['), "nests deeper than the limit of 64"}};
  for (const auto& [text, words] : cases) EXPECT_THAT(JsonFault(text), testing::HasSubstr(words));
  EXPECT_EQ(JsonFault("[1, 2, 3]", 4), "no fault");
  EXPECT_THAT(JsonFault("[1, 2, 3]", 3), testing::HasSubstr("more than the limit of 3 values"));
}

}  // namespace
}  // namespace mx
