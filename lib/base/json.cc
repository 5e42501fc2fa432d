#include "base/json.h"

#include <charconv>
#include <cmath>
#include <format>
#include <optional>
#include <ranges>
#include <utility>

#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <boost/json/value_stack.hpp>

#include "base/error.h"
#include "base/json_parser.h"

namespace mx {

struct Json::Document {
  std::string source;
  JsonValue root;
};

namespace {

constexpr int64_t kMaxFileBytes = 128 << 20;
// Code that walks a document recurses.
constexpr int kMaxDepth = 64;

class DocumentBuilder final : public JsonListener {
 public:
  DocumentBuilder() { stack_.reset(); }
  JsonValue Release() { return stack_.release(); }

  void Null() override { stack_.push_null(); }
  void Bool(bool value) override { stack_.push_bool(value); }
  void Integer(int64_t value) override { stack_.push_int64(value); }
  void LongInteger(std::string_view digits, double nearest) override {
    uint64_t value = 0;
    const auto status = std::from_chars(digits.data(), digits.data() + digits.size(), value).ec;
    status == std::errc() ? stack_.push_uint64(value) : stack_.push_double(nearest);
  }
  void Real(double value) override { stack_.push_double(value); }
  void String(std::string_view text) override { stack_.push_string(text); }
  void Key(std::string_view text) override { stack_.push_key(text); }
  void EndArray(size_t items) override { stack_.push_array(items); }
  void EndObject(size_t members) override { stack_.push_object(members); }

 private:
  boost::json::value_stack stack_;
};

// Searched for only when reporting an error, so that views need not carry their paths.
std::optional<std::string> PathTo(const JsonValue& from, const JsonValue* target) {
  if (&from == target) return "";
  if (from.is_array()) {
    for (const auto& [index, item] : std::views::enumerate(from.get_array())) {
      if (const auto rest = PathTo(item, target)) return std::format("[{}]{}", index, *rest);
    }
  } else if (from.is_object()) {
    for (const auto& [key, member] : from.get_object()) {
      if (const auto rest = PathTo(member, target))
        return std::format(".{}{}", std::string_view(key), *rest);
    }
  }
  return std::nullopt;
}

// Boost's own serialiser writes 0.5 as 5E-1, which is hard to read in a message.
void AppendText(const JsonValue& value, FunctionRef<std::string(std::string_view)> quote,
                std::string& out) {
  const auto separate = [&](char opening) { out.append(out.ends_with(opening) ? "" : ","); };
  if (value.is_array()) {
    out += '[';
    for (const JsonValue& item : value.get_array()) {
      separate('[');
      AppendText(item, quote, out);
    }
    out += ']';
  } else if (value.is_object()) {
    out += '{';
    for (const auto& [key, member] : value.get_object()) {
      separate('{');
      AppendText(member, quote, out.append(quote(key)).append(":"));
    }
    out += '}';
  } else if (value.is_string()) {
    out += quote(value.get_string());
  } else if (value.is_double() && std::isfinite(value.get_double())) {
    const std::string number = std::format("{}", value.get_double());
    out.append(number).append(number.find_first_of(".e") == std::string::npos ? ".0" : "");
  } else {
    out += boost::json::serialize(value);
  }
}

}  // namespace

std::string JsonText(const JsonValue& value) {
  std::string text;
  AppendText(value, [](std::string_view bytes) { return boost::json::serialize(bytes); }, text);
  return text;
}

Json::Json(std::shared_ptr<const Document> document, const JsonValue* value,
           std::string missing_key)
    : document_(std::move(document)), value_(value), missing_key_(std::move(missing_key)) {}

Json Json::Parse(std::string_view text, std::string source, int64_t max_values) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    Fail(Code::kBadFile, "{} is saved as UTF-16; save it as UTF-8", source);
  }
  const auto read = [&](JsonListener& listener) {
    if (const auto done = ParseJsonText(text, {kMaxDepth, max_values}, listener); !done)
      Fail(Code::kBadFile, "{} is not valid JSON: {}", source, done.error());
  };
  // A value takes many times the memory of its text, so a text that may have too many is first
  // read without keeping them.
  if (JsonListener counting; std::ssize(text) / 2 >= max_values) read(counting);
  DocumentBuilder builder;
  read(builder);
  return Of(builder.Release(), std::move(source));
}

Json Json::Of(JsonValue root, std::string source) {
  const auto document = std::make_shared<Document>(std::move(source), std::move(root));
  return {document, &document->root};
}

Json Json::Null(std::string source) { return Of(nullptr, std::move(source)); }

Json Json::Read(const File& file) { return Parse(file.ReadAll(kMaxFileBytes), file.name()); }

Json::operator bool() const { return missing_key_.empty() && !value_->is_null(); }
bool Json::IsArray() const { return *this && value_->is_array(); }
bool Json::IsString() const { return *this && value_->is_string(); }
bool Json::Has(std::string_view key) const { return (*this)[key].missing_key_.empty(); }

Json Json::operator[](std::string_view key) const {
  if (*this) {
    if (!value_->is_object()) Reject("an object");
    if (const JsonValue* member = value_->get_object().if_contains(key)) return {document_, member};
  }
  return {document_, value_, missing_key_ + "." + std::string(key)};
}

bool Json::Bool() const {
  if (!*this || !value_->is_bool()) Reject("true or false");
  return value_->get_bool();
}

double Json::Number() const {
  if (!*this || !value_->is_number()) Reject("a number");
  return value_->to_number<double>();
}

int64_t Json::Integer(int64_t min, int64_t max) const {
  // Limits stay within 2^53, where a double is exact.
  const double number = *this && value_->is_number() ? Number() : NAN;
  if (number != std::floor(number) || number < static_cast<double>(min) ||
      number > static_cast<double>(max)) {
    Reject(std::format("a whole number from {} to {}", min, max));
  }
  return static_cast<int64_t>(number);
}

std::string_view Json::String() const {
  if (!IsString()) Reject("a string");
  return value_->get_string();
}

std::string Json::StringOr(std::string_view absent) const {
  return std::string(*this ? String() : absent);
}

int64_t Json::Size() const {
  if (!*this) return 0;
  if (value_->is_array()) return std::ssize(value_->get_array());
  return value_->is_object() ? std::ssize(value_->get_object()) : 1;
}

Json Json::Item(int64_t index) const {
  if (!IsArray() || index >= Size()) Reject(std::format("a list of at least {} items", index + 1));
  return {document_, &value_->get_array()[index]};
}

void Json::ForEachItem(FunctionRef<void(const Json&)> visit) const {
  if (!*this) return;
  if (!IsArray()) Reject("a list");
  for (const JsonValue& item : value_->get_array()) visit(Json(document_, &item));
}

void Json::ForEachMember(FunctionRef<void(std::string_view, const Json&)> visit) const {
  if (!*this) return;
  if (!value_->is_object()) Reject("an object");
  for (const auto& member : value_->get_object())
    visit(member.key(), Json(document_, &member.value()));
}

const JsonValue& Json::Value() const {
  static const JsonValue absent;
  return *this ? *value_ : absent;
}

std::string Json::Text() const { return JsonText(Value()); }

std::string Json::Where() const {
  const std::string path = PathTo(document_->root, value_).value_or("") + missing_key_;
  if (path.empty()) return document_->source;
  return std::format("{}: {}", document_->source, path.substr(path.starts_with('.') ? 1 : 0));
}

std::string Json::Summary() const {
  if (!missing_key_.empty()) return "missing";
  // An invisible character may be the very cause, so those are escaped.
  const auto quote = [](std::string_view bytes) {
    return std::format("{:?}", bytes.substr(0, 500));
  };
  std::string text;
  AppendText(*value_, quote, text);
  return std::format("{:.120}", text);
}

void Json::Reject(std::string_view expected) const {
  Fail(Code::kBadFile, "{} must be {}, but is {}", Where(), expected, Summary());
}

void Json::RejectAsUnsupported() const {
  Fail(Code::kUnsupported, "{} is {}, which mx does not support", Where(), Summary());
}

}  // namespace mx
