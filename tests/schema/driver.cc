// Runs the constraint with no model, for test_schemas.py: `schema_driver TOKENIZER_FILE`.
//
// Each line of input is a request, and gets a line in reply:
//   {"schema": TEXT, "draws": N, "max_tokens": N} -> {"outputs": [TEXT, or null at the limit]}
//   {"schema": TEXT, "texts": [TEXT]}             -> {"accepted": [BOOL]}
// A refused schema gives {"error": TEXT}. Replies also carry the running totals of "tokens" drawn
// and of processor "seconds" spent indexing, compiling, masking and accepting.

#include <algorithm>
#include <cmath>
#include <ctime>
#include <iostream>
#include <random>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "schema/constraint.h"
#include "text/text_stream.h"

namespace mx {
namespace {

class Driver {
 public:
  explicit Driver(const char* path)
      : tokenizer_(Tokenizer::Open(File(path))),
        end_(static_cast<int32_t>(tokenizer_->size())),
        noise_(2 * (tokenizer_->size() + kPadding)),
        logits_(tokenizer_->size() + kPadding) {
    Timed([&] { index_ = IndexTokens(*tokenizer_); });
    std::extreme_value_distribution<float> gumbel;
    for (float& value : noise_) value = gumbel(random_);
    for (int32_t id = 0; id < std::ssize(logits_); ++id) {
      const bool closes = tokenizer_->piece(id).bytes.find_first_of("\"]}") != std::string::npos;
      closes_.push_back(closes ? 1 : 0);
    }
  }

  nlohmann::json Answer(const Json& request) {
    nlohmann::json reply;
    std::shared_ptr<const Schema> schema;
    try {
      Timed([&] { schema = CompileSchema(request["schema"].String(), "the schema"); });
    } catch (const Error& error) {
      return {{"error", error.what()}};
    }
    const Constraint start(schema, index_, {end_});
    for (int draw = 0; draw < request["draws"].NumberOr(0); ++draw) {
      // Strings seldom end by chance, so later draws lean more towards closing things.
      const auto lean = static_cast<float>(draw % 5);
      reply["outputs"].push_back(Draw(start, request["max_tokens"].Integer(1, 1 << 20), lean));
    }
    request["texts"].ForEachItem(
        [&](const Json& text) { reply["accepted"].push_back(Accepts(start, text.String())); });
    reply["tokens"] = tokens_;
    reply["seconds"] = static_cast<double>(ticks_) / CLOCKS_PER_SEC;
    return reply;
  }

 private:
  static constexpr int kPadding = 64;

  void Timed(FunctionRef<void()> work) {
    const std::clock_t start = std::clock();
    work();
    ticks_ += std::clock() - start;
  }

  // The highest of Gumbel logits is a fair draw.
  nlohmann::json Draw(Constraint constraint, int64_t max_tokens, float lean) {
    std::vector<int32_t> ids;
    while (!constraint.MustEnd()) {
      if (std::ssize(ids) == max_tokens) return nullptr;
      const float* const noise = &noise_[random_() % logits_.size()];
      for (size_t id = 0; id < logits_.size(); ++id) logits_[id] = noise[id] + lean * closes_[id];
      Timed([&] { constraint.Mask(logits_); });
      const auto id = static_cast<int32_t>(std::ranges::max_element(logits_) - logits_.begin());
      if (std::isinf(logits_[id]) || tokenizer_->piece(id).control || id > end_) {
        Fail(Code::kInternal, "a dead end or a control token after {}", Decode(*tokenizer_, ids));
      }
      Timed([&] { constraint.Accept(id); });
      ids.push_back(id);
      ++tokens_;
    }
    // Not decoded, which would mend bad UTF-8.
    std::string text;
    for (const int32_t id : ids) text += tokenizer_->piece(id).bytes;
    return text;
  }

  bool Accepts(Constraint constraint, std::string_view text) {
    for (const int32_t id : tokenizer_->Encode(text, {})) {
      logits_[id] = 0;
      constraint.Mask(logits_);
      if (logits_[id] != 0) return false;
      constraint.Accept(id);
    }
    return constraint.MayEnd();
  }

  std::shared_ptr<const Tokenizer> tokenizer_;
  std::shared_ptr<const TokenIndex> index_;
  int32_t end_;
  std::mt19937 random_{1};
  std::vector<float> noise_;
  std::vector<float> closes_;
  std::vector<float> logits_;
  int64_t tokens_ = 0;
  std::clock_t ticks_ = 0;
};

}  // namespace
}  // namespace mx

int main(int argc, char** argv) try {
  if (argc != 2) mx::Fail(mx::Code::kInvalidArgument, "usage: schema_driver TOKENIZER_FILE");
  mx::Driver driver(argv[1]);
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << driver.Answer(mx::Json::Parse(line, "the request")) << '\n' << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
