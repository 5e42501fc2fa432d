// The bytes are a Jinja template.
#include "chat/template.h"

#include "chat/json_reader.h"
#include "fuzz/passes.h"
#include "fuzz/target.h"
#include "text/utf8.h"

namespace mx::fuzz {

MX_FUZZ_TARGET(template, bytes) {
  static const chat::Value variables = chat::ParseJson(R"({
    "s": " Héllo, wörld 🦙\n\n<s>", "n": [3, 1, -9223372036854775808, 9223372036854775807],
    "d": {"z": 1, "a": [true, null, 1e308, "'\"\u0001"], "e": {}, "big": 100000000000000000000},
    "messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "",
                  "tool_calls": [{"function": {"name": "f", "arguments": {"a": 1.5}}}]}]})");
  // With so few steps, any work that is not counted stands out as a slow run.
  constexpr int64_t kSteps = 100'000;
  const chat::Text text = chat::Template(bytes).Render(variables.dict(), kSteps);
  Require(Passes([&] { CheckUtf8(text.bytes(), ""); }), "the output is UTF-8");
}

}  // namespace mx::fuzz
