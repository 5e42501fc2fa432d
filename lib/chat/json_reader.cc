#include "chat/json_reader.h"

#include <ranges>

#include "base/json_parser.h"
#include "text/utf8.h"

namespace mx::chat {
namespace {

// The depth leaves room for the messages and schemas that are wrapped around a parsed value.
constexpr JsonLimits kJsonLimits = {
    .depth = kMaxValueDepth - 16, .values = 500'000, .counts_keys = true};

// Keeps the order of keys, and every digit of a long number.
class ValueBuilder final : public JsonListener {
 public:
  Value result() const { return stack_.front(); }

  void Null() override { stack_.emplace_back(nullptr); }
  void Bool(bool value) override { stack_.emplace_back(value); }
  void Integer(int64_t value) override { stack_.emplace_back(value); }
  void LongInteger(std::string_view digits, double /*nearest*/) override {
    stack_.emplace_back(Value::LongInteger{std::make_shared<const std::string>(digits)});
  }
  void Real(double value) override { stack_.emplace_back(value); }
  void String(std::string_view text) override { stack_.emplace_back(Text(text, Origin::kUser)); }
  void Key(std::string_view text) override { String(text); }
  void EndArray(size_t items) override { stack_.emplace_back(Pop(items)); }
  void EndObject(size_t members) override {
    const List parts = Pop(2 * members);
    Dict dict;
    for (const auto& pair : parts | std::views::chunk(2)) dict.Set(pair[0], pair[1]);
    stack_.emplace_back(std::move(dict));
  }

 private:
  List Pop(size_t count) {
    const size_t kept = stack_.size() - count;
    List parts(std::from_range, stack_ | std::views::drop(kept) | std::views::as_rvalue);
    stack_.resize(kept);
    return parts;
  }

  List stack_;
};

}  // namespace

Value ParseJson(std::string_view json, std::string* fault) {
  ValueBuilder builder;
  const auto done = ParseJsonText(json, kJsonLimits, builder);
  if (done) return builder.result();
  if (fault != nullptr) *fault = Printable(done.error());
  return {};
}

}  // namespace mx::chat
