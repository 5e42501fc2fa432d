#include "schema/constraint.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <random>
#include <ranges>
#include <thread>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/error.h"
#include "support/listed_tokenizer.h"
#include "text/utf8.h"

namespace mx::constraint_test {
namespace {

using testing::HasSubstr;

// Token n is the byte n. The end token and the given pieces follow.
constexpr int32_t kEnd = 256;
std::shared_ptr<const TokenIndex> IndexOf(const std::vector<std::string>& texts,
                                          int missing_byte = -1) {
  std::map<int32_t, Piece> pieces = {{kEnd, {"</s>", /*control=*/true}},
                                     {kEnd + 1, {"1", /*control=*/true}}};
  for (const std::string& text : texts) pieces[pieces.rbegin()->first + 1] = {text};
  if (missing_byte >= 0) pieces[missing_byte] = {};
  return IndexTokens(test::ListedTokenizer(pieces));
}

constexpr int32_t kFirstPiece = kEnd + 2;
constexpr int32_t kLogits = 320;

std::shared_ptr<const TokenIndex> Index() {
  static const auto index =
      IndexOf({"a",        "ab",       "abc",    "abcdef", "{\"",        "\":",  "\":\"", "\",\"",
               "\"}",      "\"]",      "},{",    "[[",     "]]",         "true", "null,", "12",
               "0.5",      "e-",       ",\n  ",  " {",     "\\u",        "\\n",  "é",     "日本",
               "\xF0\x9F", "\x98\x80", "\x80\"", "a\xC3",  "\"a\":1,\"", "\"\"", "2024-", ""});
  return index;
}

Constraint Start(std::string_view schema) {
  return {CompileSchema(schema, "s.json"), Index(), {kEnd}};
}

std::vector<int32_t> Allowed(Constraint& constraint) {
  std::vector<float> logits(kLogits, 1.5F);
  constraint.Mask(logits);
  std::vector<int32_t> tokens;
  for (int32_t token = 0; token < kLogits; ++token) {
    if (logits[token] != -INFINITY) tokens.push_back(token);
    EXPECT_TRUE(logits[token] == -INFINITY || logits[token] == 1.5F);
  }
  return tokens;
}

bool TryAccept(Constraint& constraint, int32_t token) {
  try {
    constraint.Accept(token);
    return true;
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), Code::kInvalidArgument);
    return false;
  }
}

bool Feed(Constraint& constraint, std::string_view text) {
  return std::ranges::all_of(text, [&](uint8_t byte) { return TryAccept(constraint, byte); });
}

void ExpectTexts(std::string_view schema, const std::vector<std::string>& whole,
                 const std::vector<std::string>& refused_at_last_byte) {
  for (const std::string& text : whole) {
    Constraint constraint = Start(schema);
    EXPECT_TRUE(Feed(constraint, text) && constraint.MayEnd()) << text;
  }
  for (const std::string& text : refused_at_last_byte) {
    Constraint constraint = Start(schema);
    EXPECT_TRUE(Feed(constraint, text.substr(0, text.size() - 1))) << text;
    EXPECT_FALSE(Feed(constraint, text.substr(text.size() - 1))) << text;
  }
}

void ExpectRefused(std::string_view schema, std::string_view message,
                   Code code = Code::kInvalidArgument) {
  try {
    CompileSchema(schema, "s.json");
    ADD_FAILURE() << "compiled: " << schema.substr(0, 200);
  } catch (const Error& error) {
    EXPECT_THAT(error.what(), HasSubstr(message));
    EXPECT_EQ(error.code(), code) << error.what();
  }
}

template <class Item>
std::string Listed(int count, Item item) {
  return JoinNames(std::views::iota(0, count), item);
}

TEST(Constraint, StringsAreWellFormed) {
  ExpectTexts(R"({"type": "string", "minLength": 1, "maxLength": 2})",
              {R"("\ud83d\uDE00\n")", "\"😀é\"", R"("\u0000\/")"},
              {"\"\"", "\"abc", "\"ab\\", "\"ab\xC3", "\"\n", "\"\\x", "\"\\udc", "\"\\ud83d\"",
               "\"\\ud83d\\u0", "\"\xC0", "\"\x80", "\"\xE0\x9F", "\"\xED\xA0", "\"\xF4\x90",
               "\"\xF5", "\"\xC3\""});
}

TEST(Constraint, NumbersAreWellFormedAndFinite) {
  ExpectTexts(R"({"type": "number"})", {"0", "-0.0", "1E+2", "1.7976931348623157e308", "5e-324"},
              {"00", "+", ".", "-.", "1..", "1.e", "1e1.", "1-", "2e308", "1e0001", "1 ",
               std::string(26, '1')});
  ExpectTexts(R"({"type": "integer", "minimum": 95, "maximum": 120})", {"95", "120"},
              {"-", "0", "2", "94", "13", "121", "100.", "100e"});
  ExpectTexts(R"({"exclusiveMinimum": 0, "exclusiveMaximum": 1})", {"0.5", "0.5e-9"},
              {"1", "5", "0.5e1", "0e", "0.99999999999999991"});
  ExpectTexts(R"({"type": "integer", "format": "int32"})", {"-2147483648"}, {"2147483648"});
  ExpectTexts(R"({"minimum": 1e40})", {"1" + std::string(40, '0') + "1"}, {"0"});
}

TEST(Constraint, FormatsKnowTheCalendar) {
  ExpectTexts(R"({"format": "date"})", {R"("2000-02-29")", R"("0001-12-31")"},
              {"\"1900-02-29", "\"2024-02-3", "\"2024-04-31", "\"2024-13", "\"0000", "\"2024\""});
  ExpectTexts(R"({"format": "time"})", {R"("23:59:59.123456789+01:00")", R"("00:00:00Z")"},
              {"\"24", "\"12:00:6", "\"12:00:00\"", "\"12:00:00.Z"});
}

TEST(Constraint, WhitespaceIsBounded) {
  ExpectTexts("{}", {" [ 1 , 2 ]", "\n\n[\n    [\n\t\t1\n    ]\n]"},
              {"  ", "\n\n\n", "[\n     ", "[\n \n", "[1] ", "\r"});
}

TEST(Constraint, KeysComeOnceAndKeepTheirRules) {
  ExpectTexts(R"({"properties": {"a": {"type": "null"}, "b": {}, "c": false}, "required": ["a"]})",
              {R"({"b":1,"a":null})"},
              {"{}", "{\"c", "{\"z", "{\"\\", R"({"a":null,"a)", R"({"b":1,"a":null,)"});
  ExpectTexts(R"({"properties": {"a": {"type": "null"}}, "additionalProperties": true})",
              {R"({"aa":1,"a":null})"}, {R"({"\u0061":1)", R"({"z":1,"\u007a")"});
}

TEST(Constraint, InventedKeysGiveWayToRequiredOnes) {
  const std::string five = R"({"1":0,"2":0,"3":0,"4":0,"5":0,)";
  ExpectTexts(R"({"required": ["id"]})", {five + R"("id":0,"6":0})"}, {five + "\"6"});
}

TEST(Constraint, NestingStopsWhereItCanStillBeClosed) {
  const std::string open(64, '[');
  ExpectTexts(R"({"type": "array", "items": {"$ref": "#"}})", {open + std::string(64, ']')},
              {open + "["});
}

TEST(Constraint, RecursiveAmbiguityDoesNotMultiply) {
  std::string text;
  for (int level = 0; level < 60; ++level) text += R"({"of":)";
  text += "null";
  for (int level = 0; level < 60; ++level) text += std::format(R"(,"op":{}}})", level % 2);
  ExpectTexts(R"({"anyOf": [{"properties": {"of": {"$ref": "#"}, "op": {"const": 0}}},
                            {"properties": {"of": {"$ref": "#"}, "op": {"const": 1}}}]})",
              {text}, {});
}

TEST(Constraint, EmbeddedSchemasKeepTheirReferences) {
  ExpectTexts(R"({"$defs": {"a/b c": {"const": 1}}, "prefixItems": [{"$ref": "#/$defs/a~1b%20c"},
                  {"$id": "inner", "$defs": {"a/b c": {"const": 2}}, "$ref": "#/$defs/a~1b c"}]})",
              {"[1,2]"}, {"[2", "[1,1"});
}

TEST(Constraint, EndsOnlyOnAWholeValue) {
  Constraint constraint = Start(R"({"enum": [10, 105]})");
  ASSERT_TRUE(Feed(constraint, "1"));
  EXPECT_THAT(Allowed(constraint), testing::ElementsAre('0'));
  ASSERT_TRUE(Feed(constraint, "0"));
  EXPECT_THAT(Allowed(constraint), testing::ElementsAre('5', kEnd));
  EXPECT_TRUE(constraint.MayEnd() && !constraint.MustEnd());
  Constraint ended = constraint;
  ended.Accept(kEnd);
  EXPECT_FALSE(Feed(ended, "5"));
  EXPECT_TRUE(Feed(constraint, "5") && constraint.MustEnd());
  EXPECT_THAT(Allowed(constraint), testing::ElementsAre(kEnd));
}

TEST(Constraint, EndTokensWithTextStayOutOfTheValue) {
  const auto schema = CompileSchema("{}", "");
  Constraint constraint(schema, Index(), {kFirstPiece + 1});
  ASSERT_TRUE(Feed(constraint, "\""));
  EXPECT_THAT(Allowed(constraint), testing::Not(testing::Contains(kFirstPiece + 1)));
  EXPECT_THROW(Constraint(schema, Index(), {'}'}), Error);
}

TEST(Constraint, CopesWithVocabulariesThatLackBytes) {
  EXPECT_THAT([] { IndexOf({}, '{'); },
              testing::ThrowsMessage<Error>(HasSubstr("no token for '{'")));
  Constraint constraint(CompileSchema(R"({"const": "é"})", ""), IndexOf({"é"}, 0xA9), {});
  ASSERT_TRUE(Feed(constraint, "\""));
  EXPECT_THAT(Allowed(constraint), testing::ElementsAre('\\', kFirstPiece));
}

// Along a random answer: the mask is what Accept takes, and a refused token changes nothing.
void CheckMaskAgainstAccept(Constraint constraint, uint32_t seed) {
  std::mt19937 random(seed);
  for (int step = 0; step < 25 && !constraint.MustEnd(); ++step) {
    const std::vector<int32_t> allowed = Allowed(constraint);
    ASSERT_FALSE(allowed.empty());
    for (int32_t token = -1; token <= kLogits; ++token) {
      if (std::ranges::binary_search(allowed, token)) {
        ASSERT_NO_THROW(Constraint(constraint).Accept(token)) << token;
      } else if (token >= kEnd || random() % 8 == 0) {
        ASSERT_FALSE(TryAccept(constraint, token)) << token;
      }
    }
    ASSERT_EQ(Allowed(constraint), allowed);
    const size_t among = random() % 2 == 0 ? allowed.size() : std::min<size_t>(allowed.size(), 9);
    constraint.Accept(allowed[allowed.size() - 1 - random() % among]);
  }
}

TEST(Constraint, MaskAgreesWithAcceptOnThreadsThatShareASchema) {
  for (const char* schema :
       {"{}", R"({"type": "array", "minItems": 4, "items": {"type": "string", "maxLength": 4}})",
        R"({"type": "array", "minItems": 4, "items": {"anyOf": [{"enum": ["abcdef", "日本😀"]},
            {"type": "string", "maxLength": 2}, {"type": "string", "format": "date"}]}})",
        R"({"type": "object", "properties": {"a": {"maximum": 12}, "ab": {"$ref": "#"}},
            "required": ["a"], "additionalProperties": {"type": "boolean"}})"}) {
    const Constraint start = Start(schema);
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (uint32_t seed = 0; seed < 4; ++seed)
      threads.emplace_back(CheckMaskAgainstAccept, start, seed);
  }
}

TEST(SchemaErrors, UnenforcedKeywordsAreNamed) {
  for (const char* keyword : {"pattern", "not", "if", "multipleOf", "minProperties", "contains",
                              "patternProperties", "propertyNames", "uniqueItems", "maxlength"}) {
    ExpectRefused(std::format(R"({{"properties": {{"a": {{"items": {{"{}": true}}}}}}}})", keyword),
                  std::format(R"(s.json: properties.a.items has the keyword "{}")", keyword),
                  Code::kUnsupported);
  }
  ExpectRefused(R"({"format": "email"})", "format is \"email\"", Code::kUnsupported);
  ExpectRefused(R"({"$ref": "other.json"})", "$ref is \"other.json\"", Code::kUnsupported);
  ExpectRefused(R"({"format": "time", "maxLength": 10})", "narrows", Code::kUnsupported);
  ExpectTexts(R"({"title": "", "default": {"pattern": 1}, "x-a": 1, "uniqueItems": false})", {"1"},
              {});
}

TEST(SchemaErrors, OneOfNeedsProof) {
  ExpectRefused(R"({"oneOf": [{"type": "integer"}, {"type": "number"}]})",
                "oneOf is not enforced, since one value may fit both its branches 0 and 1",
                Code::kUnsupported);
  // The first branch allows "b", though it would never write it.
  ExpectRefused(R"({"type": "object", "oneOf": [{"properties": {"a": {}}},
                    {"properties": {"b": {}}, "required": ["b"]}]})",
                "branches 1 and 0", Code::kUnsupported);
  ExpectTexts(R"({"type": "object", "oneOf": [{"properties": {"a": {}}, "required": ["a"]},
                  {"properties": {"b": {}}, "required": ["b"]}]})",
              {R"({"a":1})", R"({"b":1})"}, {"{}", R"({"a":1,)"});
}

TEST(SchemaErrors, MalformedSchemasGiveThePlace) {
  ExpectRefused("", "s.json is not valid JSON");
  ExpectRefused("[]", "s.json must be a schema");
  ExpectRefused(R"({"anyOf": [{}, null]})", "anyOf[1] must be a schema");
  ExpectRefused(R"({"anyOf": []})", "anyOf must be a list of one or more");
  ExpectRefused(R"({"type": ["null", "int"]})", "type[1] must be one of array, boolean");
  ExpectRefused(R"({"items": {"minLength": -1}})", "items.minLength must be a whole number");
  ExpectRefused(R"({"items": [{}]})", "prefixItems");
  ExpectRefused(R"({"required": true})", "required must be a list");
  ExpectRefused(R"({"properties": null})", "properties must be an object");
  ExpectRefused(R"({"exclusiveMinimum": true})", "exclusiveMinimum must be a number");
  ExpectRefused(R"({"$ref": "#/$defs/A"})", "$ref must be a place in the schema");
  ExpectRefused(R"({"anyOf": [{"$ref": "#"}]})", "refers to itself");
}

TEST(SchemaErrors, UnsatisfiableSchemasGiveThePlace) {
  const auto required = [](std::string_view schema) {
    return std::format(R"({{"type": "object", "required": ["a"], "properties": {{"a": {}}}}})",
                       schema);
  };
  ExpectRefused("false", "s.json allows no value");
  ExpectRefused(required(R"({"type": "integer", "minimum": 0.2, "maximum": 0.8})"),
                "properties.a allows no value: no number");
  ExpectRefused(required(R"({"type": "string", "minLength": 2, "maxLength": 1})"),
                "properties.a allows no value: no string");
  ExpectRefused(required(R"({"enum": []})"), "properties.a allows no value");
  ExpectRefused(required(R"({"type": "array", "minItems": 1, "items": false})"),
                "properties.a.items allows no value");
  ExpectRefused(required(R"({"$ref": "#"})"), "properties.a allows no value: it requires itself");
}

TEST(SchemaErrors, LimitsAreStated) {
  ExpectRefused(std::string((1 << 20) + 1, ' '), "the limit is 1048576");
  ExpectRefused(std::string(65, '['), "limit of 64");
  ExpectRefused(std::format(R"({{"prefixItems": [{}]}})", Listed(20'000, [](int) { return "{}"; })),
                "limit of 20000 subschemas");
  const auto numbers = [](int count) {
    return std::format(R"({{"enum": [{}]}})", Listed(count, std::identity()));
  };
  ExpectTexts(numbers(2048), {"2047"}, {"2048"});
  ExpectRefused(numbers(2049), "enum gives one value more than the limit of 2048 alternatives");
  const auto array = [&](int) { return std::format(R"({{"items": {}}})", numbers(100)); };
  ExpectRefused(std::format(R"({{"anyOf": [{}]}})", Listed(30, array)),
                "limit of 2048 alternatives");

  // In each definition, @ is a reference to the next.
  const auto chain = [](int length, std::string_view body) {
    const auto link = [&](int i) {
      return ReplaceAll(body, "@", std::format(R"({{"$ref": "#/$defs/{}"}})", i + 1));
    };
    return std::format(R"({{"$ref": "#/$defs/0", "$defs": [{}, {{}}]}})", Listed(length, link));
  };
  ExpectRefused(chain(5000, "@"), "limit of 64 references");
  ExpectRefused(chain(30, R"({"allOf": [@, @]})"), "too complex");
  ExpectRefused(chain(65, R"({"type": "array", "minItems": 1, "items": @})"), "limit of 64");
}

}  // namespace
}  // namespace mx::constraint_test
