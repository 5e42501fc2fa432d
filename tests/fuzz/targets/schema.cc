// The first line is a JSON Schema. The rest steers the answer, which then goes on at random.
#include <algorithm>
#include <random>

#include <nlohmann/json.hpp>

#include "fuzz/passes.h"
#include "fuzz/target.h"
#include "schema/constraint.h"
#include "support/listed_tokenizer.h"

namespace mx::fuzz {
namespace {

constexpr int32_t kEndOfAnswer = 256;

std::map<int32_t, Piece> JsonPieces() {
  std::map<int32_t, Piece> pieces = {{kEndOfAnswer, {"</s>", /*control=*/true}}};
  for (const char* text :
       {"ab",    "é",   "\xF0\x9F", "\\u",   "\\ud83d", "00",   "0.",  "e-",  "99", "true",
        "null,", "{\"", "\":",      "\",\"", "[[",      ",\n ", "\"}", "\"]", "]}", "}]"}) {
    pieces[pieces.rbegin()->first + 1] = {text};
  }
  return pieces;
}

}  // namespace

MX_FUZZ_TARGET(schema, bytes) {
  constexpr size_t kMaxTokens = 100;
  static const test::ListedTokenizer tokenizer(JsonPieces());
  static const auto index = IndexTokens(tokenizer);
  const size_t line_end = std::min(bytes.find('\n'), bytes.size());
  Constraint constraint(CompileSchema(bytes.substr(0, line_end), "the schema"), index,
                        {kEndOfAnswer});
  const std::string_view steering = bytes.substr(std::min(line_end + 1, bytes.size()));

  std::minstd_rand random(bytes.size());
  std::string answer;
  std::vector<float> logits;
  for (size_t step = 0; step < kMaxTokens && !constraint.MustEnd(); ++step) {
    logits.assign(tokenizer.size(), 0);
    constraint.Mask(logits);
    std::vector<int32_t> allowed;
    for (int32_t token = 0; token < tokenizer.size(); ++token) {
      if (logits[token] == 0) allowed.push_back(token);
    }
    Require(!allowed.empty(), "some token is always left");
    Require((logits[kEndOfAnswer] == 0) == constraint.MayEnd(), "only a whole value may end");

    int32_t token = step < steering.size() ? uint8_t(steering[step]) : "\"]}"[random() % 3];
    if (logits[token] != 0) {
      // Refusals are slow, so only some are tried.
      if (step % 16 == 0) {
        Require(!Passes([&] { constraint.Accept(token); }), "a masked token is refused");
      }
      token = allowed[random() % allowed.size()];
    }
    Require(Passes([&] { constraint.Accept(token); }), "an allowed token is accepted");
    if (token != kEndOfAnswer) answer += tokenizer.piece(token).bytes;
    Require(!constraint.MayEnd() || nlohmann::json::accept(answer), "a whole value is JSON");
  }
}

}  // namespace mx::fuzz
