#include "base/json.h"

#include <cmath>
#include <optional>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace mx {

struct Json::Document {
  std::string source;
  nlohmann::json root;
};

namespace {

constexpr int64_t kMaxFileBytes = 128 << 20;
constexpr int kMaxDepth = 64;

// Code that walks a document recurses, and a value takes many times the memory of its text, so both
// are bounded before parsing.
void CheckShape(std::string_view text, std::string_view source, int64_t max_values) {
  int64_t depth = 0;
  int64_t values = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (in_string && c == '\\') ++i;
    if (c == '"') in_string = !in_string;
    if (in_string) continue;
    if (c == 'N' || c == 'I') {
      for (const std::string_view word : {"NaN", "Infinity"}) {
        if (!text.substr(i).starts_with(word)) continue;
        Fail(Code::kBadFile, source, " is not valid JSON: it has Python's ", word, " at byte ", i);
      }
    }
    if ((c == ',' || c == '[' || c == '{') && ++values > max_values) {
      Fail(Code::kBadFile, source, " has more values than the limit of ", max_values);
    }
    if (c == ']' || c == '}') --depth;
    if ((c == '[' || c == '{') && ++depth > kMaxDepth) {
      Fail(Code::kBadFile, source, " nests deeper than the limit of ", kMaxDepth);
    }
  }
}

// Searched for only when reporting an error, so that views need not carry their paths.
std::optional<std::string> PathTo(const nlohmann::json& from, const nlohmann::json* target) {
  if (&from == target) return "";
  if (!from.is_structured()) return std::nullopt;
  for (const auto& member : from.items()) {
    if (const auto rest = PathTo(member.value(), target)) {
      return from.is_array() ? Concat("[", member.key(), "]", *rest)
                             : Concat(".", member.key(), *rest);
    }
  }
  return std::nullopt;
}

}  // namespace

Json::Json(std::shared_ptr<const Document> document, const nlohmann::json* value,
           std::string missing_key)
    : document_(std::move(document)), value_(value), missing_key_(std::move(missing_key)) {}

Json Json::Parse(std::string_view text, std::string source, int64_t max_values) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    Fail(Code::kBadFile, source, " is saved as UTF-16; save it as UTF-8");
  }
  CheckShape(text, source, max_values);
  nlohmann::json root;
  try {
    root = nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    const std::string_view reason = error.what();
    Fail(Code::kBadFile, source, " is not valid JSON: ", reason.substr(reason.find(' ') + 1, 300));
  }
  return Of(std::move(root), std::move(source));
}

Json Json::Of(nlohmann::json root, std::string source) {
  const auto document = std::make_shared<Document>(Document{std::move(source), std::move(root)});
  return {document, &document->root};
}

Json Json::Read(const File& file) { return Parse(file.ReadAll(kMaxFileBytes), file.name()); }

Json::operator bool() const { return missing_key_.empty() && !value_->is_null(); }
bool Json::IsArray() const { return *this && value_->is_array(); }
bool Json::IsString() const { return *this && value_->is_string(); }
bool Json::Has(std::string_view key) const { return (*this)[key].missing_key_.empty(); }

Json Json::operator[](std::string_view key) const {
  if (*this) {
    if (!value_->is_object()) Reject("an object");
    const auto member = value_->find(std::string(key));
    if (member != value_->end()) return {document_, &*member};
  }
  return {document_, value_, missing_key_ + "." + std::string(key)};
}

bool Json::Bool() const {
  if (!*this || !value_->is_boolean()) Reject("true or false");
  return value_->get<bool>();
}

double Json::Number() const {
  if (!*this || !value_->is_number()) Reject("a number");
  return value_->get<double>();
}

int64_t Json::Integer(int64_t min, int64_t max) const {
  // Limits stay within 2^53, where a double is exact.
  const double number = *this && value_->is_number() ? value_->get<double>() : NAN;
  if (number != std::floor(number) || number < static_cast<double>(min) ||
      number > static_cast<double>(max)) {
    Reject(Concat("a whole number from ", min, " to ", max));
  }
  return static_cast<int64_t>(number);
}

const std::string& Json::String() const {
  if (!IsString()) Reject("a string");
  return value_->get_ref<const std::string&>();
}

std::string Json::StringOr(std::string_view absent) const {
  return *this ? String() : std::string(absent);
}

int64_t Json::Size() const { return *this ? std::ssize(*value_) : 0; }

Json Json::Item(int64_t index) const {
  if (!IsArray() || index >= Size()) Reject(Concat("a list of at least ", index + 1, " items"));
  return {document_, &(*value_)[index]};
}

void Json::ForEachItem(FunctionRef<void(const Json&)> visit) const {
  if (!*this) return;
  if (!IsArray()) Reject("a list");
  for (const nlohmann::json& item : *value_) visit(Json(document_, &item));
}

void Json::ForEachMember(FunctionRef<void(const std::string&, const Json&)> visit) const {
  if (!*this) return;
  if (!value_->is_object()) Reject("an object");
  for (const auto& [key, value] : value_->get_ref<const nlohmann::json::object_t&>()) {
    visit(key, Json(document_, &value));
  }
}

const nlohmann::json& Json::Value() const {
  static const nlohmann::json absent;
  return *this ? *value_ : absent;
}

std::string Json::Text() const {
  return Value().dump(-1, ' ', /*ensure_ascii=*/false, nlohmann::json::error_handler_t::replace);
}

std::string Json::Where() const {
  const std::string path = PathTo(document_->root, value_).value_or("") + missing_key_;
  if (path.empty()) return document_->source;
  return Concat(document_->source, ": ", path.substr(path.starts_with('.') ? 1 : 0));
}

std::string Json::Summary() const {
  if (!missing_key_.empty()) return "missing";
  return value_->dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace)
      .substr(0, 120);
}

void Json::Reject(std::string_view expected) const {
  Fail(Code::kBadFile, Where(), " must be ", expected, ", but is ", Summary());
}

void Json::RejectAsUnsupported() const {
  Fail(Code::kUnsupported, Where(), " is ", Summary(), ", which mx does not support");
}

}  // namespace mx
