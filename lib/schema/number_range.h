#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

namespace mx::schema {

// How a text stands with a rule: no continuation can meet it, some can, or it does as it is.
enum class Progress : uint8_t { kDead, kPartial, kWhole };

// Inclusive. A long double holds both doubles and 64-bit integers exactly.
struct Bounds {
  long double min = std::numeric_limits<double>::lowest();
  long double max = std::numeric_limits<double>::max();
};

// The spellings of the numbers within bounds. An exponent may follow only digits that are within
// bounds themselves, or a model that began "50" would be forced on to "50e-2".
class NumberRange {
 public:
  NumberRange() = default;
  NumberRange(Bounds bounds, bool integers);

  bool empty() const { return !positive_ && !negative_; }
  const Bounds& bounds() const { return bounds_; }
  Progress Match(std::string_view text) const;

  // The whole part has no leading zeros, so that of 0.5 is empty.
  template <class Text>
  struct Decimal {
    Text whole;
    Text fraction;
  };
  struct Magnitudes {
    Decimal<std::string> least;
    Decimal<std::string> most;
  };

 private:
  Progress MatchMantissa(std::string_view text) const;
  Progress MatchExponent(std::string_view text, size_t mark) const;

  Bounds bounds_;
  bool integers_ = false;
  std::optional<Magnitudes> positive_;
  std::optional<Magnitudes> negative_;
};

}  // namespace mx::schema
