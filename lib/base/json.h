#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include <boost/json/fwd.hpp>

#include "base/file.h"
#include "base/function_ref.h"

namespace mx {

using JsonValue = boost::json::value;
using JsonArray = boost::json::array;
using JsonObject = boost::json::object;

// Compact JSON.
std::string JsonText(const JsonValue& value);

// A read-only view of a value in a JSON document. A value of the wrong type fails with a message
// that names the file and the key. Null and absent are alike unless `Has` is asked.
class Json {
 public:
  static Json Parse(std::string_view text, std::string source, int64_t max_values = 1 << 23);
  static Json Read(const File& file);
  static Json Of(JsonValue root, std::string source);
  static Json Null(std::string source);

  explicit operator bool() const;
  bool IsArray() const;
  bool IsString() const;
  bool Has(std::string_view key) const;
  Json operator[](std::string_view key) const;
  // This value, unless it is null or absent.
  Json Or(const Json& other) const { return *this ? *this : other; }

  bool Bool() const;
  double Number() const;
  int64_t Integer(int64_t min, int64_t max) const;
  std::string_view String() const;
  bool BoolOr(bool absent) const { return *this ? Bool() : absent; }
  double NumberOr(double absent) const { return *this ? Number() : absent; }
  std::string StringOr(std::string_view absent) const;

  // Null and absent values have no items and no members. Members come in the text's order.
  int64_t Size() const;
  Json Item(int64_t index) const;
  void ForEachItem(FunctionRef<void(const Json&)> visit) const;
  void ForEachMember(FunctionRef<void(std::string_view, const Json&)> visit) const;

  // For copying it. Null if it is absent.
  const JsonValue& Value() const;
  // The value as compact JSON.
  std::string Text() const;
  // "config.json: rope_scaling.factor"
  std::string Where() const;
  // Fails with "<where> must be <expected>, but is <value>".
  [[noreturn]] void Reject(std::string_view expected) const;
  // Fails with "<where> is <value>, which mx does not support".
  [[noreturn]] void RejectAsUnsupported() const;

 private:
  struct Document;

  Json(std::shared_ptr<const Document> document, const JsonValue* value,
       std::string missing_key = {});
  std::string Summary() const;

  std::shared_ptr<const Document> document_;
  // Where `missing_key_` is set, the nearest value that does exist.
  const JsonValue* value_;
  std::string missing_key_;
};

}  // namespace mx
