#include "schema/number_range.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

namespace mx::schema {
namespace {

// A number that is whole at this length ends there. Every double and 64-bit integer fits.
constexpr size_t kLongNumber = 25;
constexpr size_t kMaxExponentDigits = 3;

using Digits = NumberRange::Decimal<std::string_view>;
using StoredDigits = NumberRange::Decimal<std::string>;

bool AllDigits(std::string_view text) {
  return std::ranges::all_of(text, [](char c) { return c >= '0' && c <= '9'; });
}

Digits SplitAtPoint(std::string_view text) {
  const size_t point = text.find('.');
  const std::string_view whole = text.substr(0, point);
  return {whole == "0" ? "" : whole, point == text.npos ? "" : text.substr(point + 1)};
}

// For a double, the shortest digits that read back as it. Rounding keeps order, so any decimal
// between two such spellings reads as a double between the two.
StoredDigits Spell(long double magnitude, bool integer) {
  std::array<char, 400> text;
  char* const limit = text.data() + text.size();
  magnitude = std::abs(magnitude);  // of minus zero
  constexpr auto kFixed = std::chars_format::fixed;
  const auto end = integer
                       ? std::to_chars(text.data(), limit, magnitude, kFixed, 0)
                       : std::to_chars(text.data(), limit, static_cast<double>(magnitude), kFixed);
  const Digits digits = SplitAtPoint({text.data(), end.ptr});
  return {std::string(digits.whole), std::string(digits.fraction)};
}

// Looks at no more than `places` digits after the point.
int Compare(Digits number, const StoredDigits& bound, size_t places = std::string::npos) {
  if (number.whole.size() != bound.whole.size()) {
    return number.whole.size() < bound.whole.size() ? -1 : 1;
  }
  if (const int order = number.whole.compare(bound.whole)) return order;
  const auto digit = [](std::string_view text, size_t i) {
    return i < text.size() ? text[i] : '0';
  };
  places = std::min(places, std::max(number.fraction.size(), bound.fraction.size()));
  for (size_t i = 0; i < places; ++i) {
    if (const int order = digit(number.fraction, i) - digit(bound.fraction, i)) return order;
  }
  return 0;
}

// Whether the whole part of some number in the range starts with these digits.
bool StartsWholePart(std::string_view digits, const NumberRange::Magnitudes& range) {
  const std::string_view least = range.least.whole;
  const std::string_view most = range.most.whole;
  for (size_t length = std::max(digits.size(), least.size()); length <= most.size(); ++length) {
    if ((length > least.size() || digits >= least.substr(0, digits.size())) &&
        (length < most.size() || digits <= most.substr(0, digits.size()))) {
      return true;
    }
  }
  return false;
}

long double DoubleAtLeast(long double bound) {
  const auto nearest = static_cast<double>(bound);
  return nearest < bound ? std::nextafter(nearest, HUGE_VAL) : nearest;
}

}  // namespace

NumberRange::NumberRange(Bounds bounds, bool integers) : integers_(integers) {
  if (bounds.min > bounds.max) return;
  const long double min = integers ? std::ceil(bounds.min) : DoubleAtLeast(bounds.min);
  const long double max = integers ? std::floor(bounds.max) : -DoubleAtLeast(-bounds.max);
  if (min > max) return;
  bounds_ = {min, max};
  if (max >= 0) positive_ = {Spell(std::max(min, 0.0L), integers), Spell(max, integers)};
  if (min < 0) negative_ = {Spell(std::min(max, 0.0L), integers), Spell(min, integers)};
}

Progress NumberRange::Match(std::string_view text) const {
  const size_t mark = text.find_first_of("eE");
  if (mark != text.npos) return MatchExponent(text, mark);
  const bool ended = text.size() > kLongNumber &&
                     MatchMantissa(text.substr(0, text.size() - 1)) == Progress::kWhole;
  return ended ? Progress::kDead : MatchMantissa(text);
}

Progress NumberRange::MatchMantissa(std::string_view text) const {
  const bool negative = text.starts_with('-');
  const std::optional<Magnitudes>& range = negative ? negative_ : positive_;
  if (!range) return Progress::kDead;
  text.remove_prefix(negative ? 1 : 0);
  if (text.empty()) return Progress::kPartial;

  const Digits digits = SplitAtPoint(text);
  const bool has_point = text.contains('.');
  if (text[0] == '.' || digits.whole.starts_with('0') || !AllDigits(digits.whole) ||
      !AllDigits(digits.fraction) || (has_point && integers_) || Compare(digits, range->most) > 0) {
    return Progress::kDead;
  }
  if (Compare(digits, range->least) >= 0 && !text.ends_with('.')) return Progress::kWhole;
  const bool can_grow = has_point || digits.whole.empty()
                            ? Compare(digits, range->least, digits.fraction.size()) >= 0
                            : StartsWholePart(digits.whole, *range);
  return can_grow ? Progress::kPartial : Progress::kDead;
}

Progress NumberRange::MatchExponent(std::string_view text, size_t mark) const {
  if (integers_ || MatchMantissa(text.substr(0, mark)) != Progress::kWhole) return Progress::kDead;
  std::string_view exponent = text.substr(mark + 1);
  if (exponent.starts_with('+') || exponent.starts_with('-')) exponent.remove_prefix(1);
  if (exponent.empty()) return Progress::kPartial;  // a zero can always follow
  if (exponent.size() > kMaxExponentDigits || !AllDigits(exponent)) return Progress::kDead;
  double value = 0;
  const bool fits =
      std::from_chars(text.data(), text.data() + text.size(), value).ec == std::errc();
  return fits && value >= bounds_.min && value <= bounds_.max ? Progress::kWhole : Progress::kDead;
}

}  // namespace mx::schema
