#include "base/json_parser.h"

#include <algorithm>
#include <charconv>
#include <format>

#include <boost/json/basic_parser_impl.hpp>

namespace mx {
namespace {

using boost::system::error_code;

// Whether a number that no double holds is too small, and not too large.
bool Underflows(std::string_view number) {
  const size_t exponent = std::min(number.find_first_of("eE"), number.size());
  const std::string_view digits = number.substr(0, exponent);
  const auto point = static_cast<int64_t>(std::min(digits.find('.'), digits.size()));
  const auto first = static_cast<int64_t>(digits.find_first_of("123456789"));
  std::string_view power = number.substr(std::min(exponent + 1, number.size()));
  if (power.starts_with('+')) power.remove_prefix(1);
  int32_t shift = 0;
  if (std::from_chars(power.data(), power.data() + power.size(), shift).ec ==
      std::errc::result_out_of_range)
    return power.starts_with('-');
  return point - first + shift < 0;
}

// Joins the parts in which Boost hands over a text, and converts numbers with std::from_chars,
// which rounds exactly and takes no notice of the locale.
class Handler {
 public:
  static constexpr size_t max_array_size = SIZE_MAX;
  static constexpr size_t max_object_size = SIZE_MAX;
  static constexpr size_t max_string_size = SIZE_MAX;
  static constexpr size_t max_key_size = SIZE_MAX;

  Handler(JsonLimits limits, JsonListener& listener) : limits_(limits), listener_(listener) {}

  const std::string& fault() const { return fault_; }

  bool on_document_begin(error_code&) { return true; }
  bool on_document_end(error_code&) { return true; }
  bool on_comment_part(std::string_view, error_code&) { return true; }
  bool on_comment(std::string_view, error_code&) { return true; }
  bool on_array_begin(error_code& error) { return Count(error); }
  bool on_object_begin(error_code& error) { return Count(error); }
  bool on_array_end(size_t items, error_code&) {
    listener_.EndArray(items);
    return true;
  }
  bool on_object_end(size_t members, error_code&) {
    listener_.EndObject(members);
    return true;
  }

  bool on_key_part(std::string_view part, size_t, error_code&) { return Hold(part); }
  bool on_string_part(std::string_view part, size_t, error_code&) { return Hold(part); }
  bool on_number_part(std::string_view part, error_code&) { return Hold(part); }

  bool on_key(std::string_view last, size_t, error_code& error) {
    listener_.Key(Whole(last));
    return !limits_.counts_keys || Count(error);
  }
  bool on_string(std::string_view last, size_t, error_code& error) {
    listener_.String(Whole(last));
    return Count(error);
  }
  bool on_int64(int64_t, std::string_view last, error_code& error) { return Number(last, error); }
  bool on_uint64(uint64_t, std::string_view last, error_code& error) { return Number(last, error); }
  bool on_double(double, std::string_view last, error_code& error) { return Number(last, error); }
  bool on_bool(bool value, error_code& error) {
    listener_.Bool(value);
    return Count(error);
  }
  bool on_null(error_code& error) {
    listener_.Null();
    return Count(error);
  }

 private:
  bool Hold(std::string_view part) {
    held_ += part;
    return true;
  }

  std::string_view Whole(std::string_view last) {
    if (held_.empty()) return last;
    whole_.swap(held_);
    held_.clear();
    return whole_.append(last);
  }

  bool Refuse(std::string fault, error_code& error) {
    fault_ = std::move(fault);
    error = boost::json::error::syntax;
    return false;
  }

  bool Count(error_code& error) {
    return ++values_ <= limits_.values ||
           Refuse(std::format("it has more than the limit of {} {}", limits_.values,
                              limits_.counts_keys ? "keys and values" : "values"),
                  error);
  }

  bool Number(std::string_view last, error_code& error) {
    const std::string_view text = Whole(last);
    const char* const end = text.data() + text.size();
    int64_t integer = 0;
    const auto [stop, status] = std::from_chars(text.data(), end, integer);
    if (stop == end && status == std::errc()) {
      listener_.Integer(integer);
      return Count(error);
    }
    if (text.ends_with("NaN") || text.ends_with("Infinity"))
      return Refuse(std::format("it has Python's {}", text), error);
    double real = 0;
    if (std::from_chars(text.data(), end, real).ec != std::errc() && !Underflows(text))
      return Refuse(std::format("the number {:.40} is too large", text), error);
    stop == end ? listener_.LongInteger(text, real) : listener_.Real(real);
    return Count(error);
  }

  JsonLimits limits_;
  JsonListener& listener_;
  int64_t values_ = 0;
  std::string held_;
  std::string whole_;
  std::string fault_;
};

std::string LineAndColumn(std::string_view before) {
  return std::format("line {}, column {}", std::ranges::count(before, '\n') + 1,
                     before.size() - (before.rfind('\n') + 1) + 1);
}

}  // namespace

std::expected<void, std::string> ParseJsonText(std::string_view text, JsonLimits limits,
                                               JsonListener& listener) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  boost::json::parse_options options;
  options.max_depth = limits.depth;
  options.numbers = boost::json::number_precision::none;
  options.allow_infinity_and_nan = true;  // so that the handler can refuse them by name
  boost::json::basic_parser<Handler> parser(options, limits, listener);
  error_code error;
  const size_t read = parser.write_some(/*more=*/false, text.data(), text.size(), error);
  if (!error && read == text.size()) return {};

  if (error == boost::json::error::too_deep)
    return std::unexpected(std::format("it nests deeper than the limit of {}", limits.depth));
  const std::string place = LineAndColumn(text.substr(0, read));
  if (const std::string& fault = parser.handler().fault(); !fault.empty())
    return std::unexpected(std::format("{}, at {}", fault, place));
  if (text.contains('\0'))
    return std::unexpected("it has a NUL byte, as UTF-16 does; write it as UTF-8");
  const std::string reason =
      read == text.size() ? "it ends too soon"
      : !error            ? "more text follows the value"
                          : std::format("{} before '{}'", error.message(), text.substr(read, 20));
  return std::unexpected(std::format("parse error at {}: {}", place, reason));
}

}  // namespace mx
