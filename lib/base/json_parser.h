// The one JSON parser. It reports what it reads, and leaves building values to its listener.
#pragma once

#include <cstdint>
#include <expected>
#include <string>
#include <string_view>

namespace mx {

// A view lasts only until the call returns.
class JsonListener {
 public:
  virtual ~JsonListener() = default;

  virtual void Null() {}
  virtual void Bool(bool /*value*/) {}
  virtual void Integer(int64_t /*value*/) {}
  // A whole number that 64 signed bits cannot hold.
  virtual void LongInteger(std::string_view /*digits*/, double /*nearest*/) {}
  virtual void Real(double /*value*/) {}
  virtual void String(std::string_view /*text*/) {}
  virtual void Key(std::string_view /*text*/) {}
  // These follow their contents.
  virtual void EndArray(size_t /*items*/) {}
  virtual void EndObject(size_t /*members*/) {}
};

struct JsonLimits {
  int depth;
  int64_t values;
  bool counts_keys = false;
};

// Skips a UTF-8 byte order mark. An error is a clause, such as "it nests deeper than ...".
std::expected<void, std::string> ParseJsonText(std::string_view text, JsonLimits limits,
                                               JsonListener& listener);

}  // namespace mx
