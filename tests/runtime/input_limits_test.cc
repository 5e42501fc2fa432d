// What an application or its users supply cannot exhaust the stack, the memory or the time.
#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <format>
#include <fstream>
#include <functional>
#include <ranges>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/error.h"
#include "chat/template.h"
#include "moe/planner.h"
#include "runtime/chat_turn.h"
#include "runtime/device_list.h"
#include "support/listed_tokenizer.h"
#include "text/utf8.h"

namespace mx::input_limits_test {
namespace {

#ifdef MX_SANITIZED
constexpr bool kSanitized = true;
#else
constexpr bool kSanitized = false;
#endif

std::string Times(int64_t count, std::string_view text) {
  std::string all;
  while (count-- > 0) all += text;
  return all;
}

std::string Nest(int depth, std::string_view open, std::string_view core, std::string_view close) {
  return std::format("{}{}{}", Times(depth, open), core, Times(depth, close));
}

// Empty if the action passes.
std::string FaultOf(const std::function<void()>& action) {
  try {
    action();
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

// With a quarter of a 128 KiB stack left to the host. Sanitizers make frames several times larger.
std::string FaultOnSmallStack(const std::function<void()>& action) {
  std::string fault;
  std::function<void()> body = [&] { fault = FaultOf(action); };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kSanitized ? 8 << 20 : 96 << 10);
  pthread_t thread{};
  const auto run = [](void* given) -> void* {
    (*static_cast<std::function<void()>*>(given))();
    return nullptr;
  };
  EXPECT_EQ(pthread_create(&thread, &attributes, run, &body), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
  return fault;
}

// While it lives, the process can map only so much more. Sanitizers need all the address space.
class MemoryCap : Pinned {
 public:
  explicit MemoryCap(rlim_t more_bytes) {
    getrlimit(RLIMIT_AS, &saved_);
    rlim_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    const rlimit cap = {pages * getpagesize() + more_bytes, saved_.rlim_max};
    if (!kSanitized) setrlimit(RLIMIT_AS, &cap);
  }
  ~MemoryCap() { setrlimit(RLIMIT_AS, &saved_); }

 private:
  rlimit saved_{};
};

void ExpectRefused(const std::function<void()>& action, std::string_view limit) {
  const MemoryCap cap(256 << 20);
  EXPECT_THAT(FaultOf(action), testing::HasSubstr(limit));
}

ChatTurn Turn(std::string_view source, std::string_view request) {
  const auto tokenizer = std::make_shared<test::ListedTokenizer>(std::map<int32_t, Piece>());
  return {*ChatFormat::Open(tokenizer)->WithTemplate(source), request};
}

constexpr std::string_view kHello = R"([{"role": "user", "content": "Hi"}])";

TEST(SmallStack, TakesTheDeepestTemplates) {
  for (const std::string& source :
       {std::format("{{{{{}}}}}", Nest(39, "(", "1", ")")),
        std::format("{{{{{}}}}}", Nest(39, "{1:", "1", "}")),
        std::format("{{{{{}if 0}}}}", Nest(39, "1|d(a=", "1", ")")),
        std::format("{{{{{}}}}}", Nest(39, "'a'.strip(", "'b'", ")")),
        std::format("{{{{{}}}}}", Nest(39, "[0][", "0", "]")),
        std::format("{{{{1{}}}}}", Times(197, "|d")),
        Nest(39, "{% for a in [1] %}", "{{ loop.last }}", "{% endfor %}"),
        Nest(39, "{% filter trim %}", "a", "{% endfilter %}")}) {
    EXPECT_EQ(FaultOnSmallStack([&] { Turn(source, kHello); }), "") << source;
  }
  const std::string every_operator =
      Nest(39, "0 or 1 and 1 == 1 + 1 ~ 1 * 1 ** 1 is eq(", "1", ")");
  EXPECT_THAT(FaultOnSmallStack([&] { Turn("{{" + every_operator + "}}", kHello); }),
              testing::HasSubstr("limit of 200"));
}

TEST(SmallStack, TakesEndlessRecursionOverTheDeepestValue) {
  const std::string start =
      "{% set n = namespace(a=1) %}{% for i in range(62) %}{% set n.a = {1: n.a} %}{% endfor %}"
      "{% macro f() %}{{ n.a | tojson(sort_keys=true) if n.a == n.a }}";
  for (const std::string& body : std::initializer_list<std::string>{
           "{{ f() }}{% endmacro %}", "{% endmacro %}{% macro f(a=f()) %}{% endmacro %}",
           "{% for a in [1] if f() %}{% endfor %}{% endmacro %}",
           "{% set a %}{{ f() }}{% endset %}{% endmacro %}", "{% set n[f()] = 1 %}{% endmacro %}",
           std::format("{{{{ f(){}}}}}{{% endmacro %}}", Times(50, "|d")),
           std::format("{{{{ f(){}}}}}{{% endmacro %}}", Times(50, " or 1")),
           Nest(20, "{% for a in [1] %}", "{{ f() }}", "{% endfor %}") + "{% endmacro %}"}) {
    EXPECT_THAT(FaultOnSmallStack([&] { Turn(start + body + "{{ f() }}", kHello); }),
                testing::HasSubstr("limit of 300"));
  }
}

TEST(SmallStack, TakesTheDeepestRequestReplyAndSchemas) {
  const std::string request = std::format(
      "{{\"tool_choice\": \"required\", \"messages\": {}, \"tools\": [{{\"function\": {{\"name\": "
      "\"f\", \"parameters\": {}}}}}]}}",
      kHello, Nest(43, R"({"additionalProperties": )", "{}", "}"));
  const std::string reply =
      R"({"name": "f", "arguments": )" + Nest(47, R"({"a": )", "1", "}") + "}";
  const auto answer = [&] {
    const ChatTurn turn = Turn("{{ tools | tojson }} <tool_call> arguments", request);
    for (const char byte : reply) turn.prompt.parser->Push(byte);
    EXPECT_TRUE(turn.prompt.parser->has_tool_calls());
  };
  EXPECT_EQ(FaultOnSmallStack(answer), "");

  const auto link = [](int i) { return std::format(R"({{"$ref": "#/$defs/{}"}})", i + 1); };
  for (const std::string& schema : {Nest(63, R"({"items": )", R"({"type": "integer"})", "}"),
                                    std::format(R"({{"$ref": "#/$defs/0", "$defs": [{}, {{}}]}})",
                                                JoinNames(std::views::iota(0, 63), link))}) {
    EXPECT_EQ(FaultOnSmallStack([&] { CompileSchema(schema, "s.json"); }), "");
  }
  EXPECT_THAT(FaultOnSmallStack([&] { CompileSchema(Nest(64, R"({"items": )", "1", "}"), "s"); }),
              testing::HasSubstr("items must be a schema"));
  EXPECT_THAT(FaultOnSmallStack([&] { ParseProfile(Nest(64, R"({"map": )", "1", "}"), "p"); }),
              testing::HasSubstr("map.map is not a known key"));
  EXPECT_THAT(FaultOnSmallStack([&] { ParseProfile(Nest(999, "\x13", "", "\x14"), "p"); }),
              testing::HasSubstr("is not a routing profile"));
}

// A thousand of any of these would fit in the steps, were only the nodes counted.
TEST(InputLimits, ATemplatePaysForAllItsWork) {
  const std::string start =
      "{% set text = 'a' * 99 * 500 %}{% set ring = namespace(text=text) %}{% set ring.a = ring %}"
      "{% set path = 'a.' * 999 + 'a' %}{% set rings = [ring] * 9 %}{% set wide = [[0] * 99] * 99 "
      "%}"
      "{% set lines = '\\n' * 400 %}{% for i in range(1000) %}{% set x = ";
  for (const std::string& work : std::initializer_list<std::string>{
           "rings | sort(attribute='text')", "rings | map(attribute=path)", "lines | indent",
           "wide | string | length > 0", std::format("dict({}=1)", Times(9999, "a")),
           std::format("rings | map('d', {})", Times(50, "0, "))}) {
    const chat::Template slow(start + work + " %}{% endfor %}");
    ExpectRefused([&] { slow.Render({}, 400'000); }, "limit of 400000 steps");
  }
}

TEST(InputLimits, CopiesOfADictShareItsKeys) {
  const MemoryCap cap(256 << 20);
  const chat::Template copies(
      "{% set d = {'a' * 999 * 999: 1} %}{% for i in range(999) %}{% set n = namespace(d) %}"
      "{% endfor %}done");
  EXPECT_EQ(copies.Render({}).bytes(), "done");
}

// Templates ask for the number of messages once for each of them.
TEST(InputLimits, AListIsNotCopiedForItsLength) {
  const chat::Template lengths(
      "{% set all = range(99999) %}{% for i in all if i + 1 == all | length %}{{ i }}{% endfor %}");
  EXPECT_EQ(lengths.Render({}).bytes(), "99998");
}

TEST(InputLimits, RequestsAreBounded) {
  ExpectRefused([] { Turn("a", std::string((8 << 20) + 1, ' ')); }, "the limit is 8388608");
  ExpectRefused([] { Turn("a", std::string(1 << 20, '[')); }, "limit of 48");
  ExpectRefused([] { Turn("a", "[" + Times(2 << 20, "{},")); }, "limit of 500000");
  ExpectRefused([] { Turn("{{ [0] * 99 * 99 * 999 }}", kHello); }, "limit of 16777216 bytes");
}

TEST(InputLimits, MapsProfilesAndDeviceListsAreBounded) {
  const std::string empty_items = Times(4 << 20, std::string("\x12\x00", 2));
  ExpectRefused([&] { ParseExpertMap(empty_items, "m"); }, "1048576 other items");
  ExpectRefused([&] { ParseProfile(ReplaceAll(empty_items, "\x12", "\x1A"), "p"); },
                "1048576 other items");
  ExpectRefused([] { ParseDeviceList(std::string(16 << 20, ',') + "a"); }, "limit of 64");

  proto::ExpertMap map;
  for (int i = 0; i < 9999; ++i) map.add_placements()->add_devices("cpu:0");
  const Site site = {"cpu:0"};
  SparseLayers layers = {{}, 32};
  for (int32_t layer = 0; layer < 32; ++layer) layers.numbers.push_back(layer);
  const auto no_bytes = [](int64_t, int64_t, int64_t) { return int64_t{0}; };
  ExpectRefused([&] { Placement::FromMap(map, layers, 4096, {&site, 1}, no_bytes); },
                "limit of 67108864 experts");
}

// With nothing to move, the search must still count its effort, or this would take many minutes.
TEST(InputLimits, APlanForTheMostExpertsEndsWhereOnlyOneDeviceHasRoom) {
  proto::RoutingProfile message =
      ParseProfile(R"({"experts_per_token": 1, "layers": [{"tokens": 1}],
      "devices": [{"name": "cpu:0", "memory_bytes": 9999, "expert_bytes": 1, "speed": 1},
                  {"name": "cpu:1", "speed": 1}]})",
                   "p");
  message.mutable_layers(0)->mutable_probability_sums()->resize(kMaxExperts, 0);
  message.mutable_layers(0)->mutable_expert_tokens()->resize(kMaxExperts, 0);
  const auto plan = [&] {
    const Profile profile(message, "p");
    return PlanExpertMap(profile, ProfiledTargets(profile));
  };
  EXPECT_THAT(FaultOf(plan), testing::HasSubstr("no routed tokens"));
  message.mutable_layers(0)->set_expert_tokens(0, 1);
  EXPECT_EQ(plan().time_after, 2);
}

}  // namespace
}  // namespace mx::input_limits_test
