#include "chat/json_reader.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/utf8.h"

namespace mx::chat {
namespace {

// Takes nlohmann's events, which keeps the order of keys and every digit of a long number.
class ValueBuilder final : public nlohmann::json::json_sax_t {
 public:
  Value result() const { return open_.front().front(); }
  const std::string& fault() const { return fault_; }

  bool null() override { return Add(nullptr); }
  bool boolean(bool truth) override { return Add(truth); }
  bool number_integer(int64_t number) override { return Add(number); }
  bool number_unsigned(uint64_t number) override {
    return number <= INT64_MAX ? Add(static_cast<int64_t>(number))
                               : AddLong(std::to_string(number));
  }
  bool number_float(double number, const std::string& spelling) override {
    const bool whole = spelling.find_first_not_of("-0123456789") == std::string::npos;
    return whole ? AddLong(spelling) : Add(number);
  }
  bool string(std::string& text) override { return Add(Text(text, Origin::kUser)); }
  bool key(std::string& text) override { return string(text); }
  bool binary(binary_t&) override { return false; }
  bool start_array(size_t) override {
    open_.emplace_back();
    if (open_.size() <= kMaxDepth + 1) return true;
    fault_ = Concat("it nests deeper than the limit of ", kMaxDepth);
    return false;
  }
  bool start_object(size_t count) override { return start_array(count); }
  bool end_array() override { return Add(Close()); }
  bool end_object() override {
    const List parts = Close();
    Dict members;
    for (size_t i = 0; i < parts.size(); i += 2) members.Set(parts[i], parts[i + 1]);
    return Add(std::move(members));
  }
  bool parse_error(size_t, const std::string&, const nlohmann::json::exception& error) override {
    const std::string_view reason = error.what();
    fault_ = Printable(std::string(reason.substr(reason.find(' ') + 1, 300)));
    return false;
  }

 private:
  // Leaves room for the messages and schemas that are wrapped around a parsed value.
  static constexpr size_t kMaxDepth = kMaxValueDepth - 16;
  static constexpr int64_t kMaxValues = 500'000;

  bool Add(Value value) {
    open_.back().push_back(std::move(value));
    if (++values_ <= kMaxValues) return true;
    fault_ = Concat("it has more than the limit of ", kMaxValues, " keys and values");
    return false;
  }
  bool AddLong(const std::string& digits) {
    return Add(Value::LongInteger{std::make_shared<const std::string>(digits)});
  }
  List Close() {
    List parts = std::move(open_.back());
    open_.pop_back();
    return parts;
  }

  std::vector<List> open_{1};
  int64_t values_ = 0;
  std::string fault_;
};

}  // namespace

Value ParseJson(std::string_view json, std::string* fault) {
  ValueBuilder builder;
  // nlohmann would take a NUL for the end of the text.
  const bool has_nul = json.find('\0') != json.npos;
  if (!has_nul && nlohmann::json::sax_parse(json, &builder)) return builder.result();
  if (fault != nullptr)
    *fault = has_nul ? "it has a NUL byte, as UTF-16 does; write it as UTF-8" : builder.fault();
  return {};
}

}  // namespace mx::chat
