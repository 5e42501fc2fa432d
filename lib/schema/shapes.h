#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <ranges>
#include <string>
#include <vector>

#include "schema/number_range.h"
#include "schema/string_format.h"

namespace mx::schema {

// Of arrays and objects in an answer.
constexpr int32_t kMaxNesting = 64;
// The nesting needed by what can never be written.
constexpr int32_t kNever = kMaxNesting + 1;

// Indexes into the tables of a Schema.
using ChoiceId = int32_t;
using ShapeId = int32_t;
using LiteralId = int32_t;

// The choice with no shapes. As `rest` of an object, it stands for names that the schema allows
// only by saying nothing, and that are never written.
constexpr ChoiceId kNothing = 0;
constexpr ChoiceId kRoot = 1;

enum class Kind : uint8_t { kNull, kTrue, kFalse, kNumber, kString, kArray, kObject };

// Of characters or items. Inclusive.
struct Count {
  int64_t min = 0;
  int64_t max = std::numeric_limits<int64_t>::max();

  bool empty() const { return min > max; }
  bool Contains(int64_t count) const { return count >= min && count <= max; }
  Count operator&(Count other) const {
    return {std::max(min, other.min), std::min(max, other.max)};
  }
};

// A discriminator is always written, though the schema may not require it.
enum class Presence : uint8_t { kOptional, kDiscriminator, kRequired };

struct Property {
  LiteralId name = 0;
  ChoiceId value = kNothing;
  Presence presence = Presence::kOptional;

  bool needed() const { return presence != Presence::kOptional; }
};

// One kind of value, with every rule that applies to it.
struct Shape {
  Kind kind = Kind::kNull;
  // Of its shallowest value.
  int32_t nesting = kNever;
  NumberRange numbers;
  Count count;
  // Sorted. If there are any, the string is one of them.
  std::vector<LiteralId> literals;
  const StringFormat* format = nullptr;
  std::vector<ChoiceId> prefix;
  std::vector<Property> properties;  // sorted by name
  // For the items after `prefix`, or the names outside `properties`.
  ChoiceId rest = kNothing;

  ChoiceId Item(int64_t index) const {
    if (index >= count.max) return kNothing;
    return index < std::ssize(prefix) ? prefix[index] : rest;
  }
  Property Member(LiteralId name) const {
    const auto found = std::ranges::lower_bound(properties, name, {}, &Property::name);
    return found != properties.end() && found->name == name ? *found : Property{name, rest};
  }
};

// The shapes that a value in one place may have.
struct Choice {
  ShapeId begin = 0;
  ShapeId end = 0;
  int32_t nesting = kNever;

  auto shapes() const { return std::views::iota(begin, end); }
};

}  // namespace mx::schema

namespace mx {

struct Schema {
  // Property names and the strings of enums, sorted, so that ids compare as their texts do.
  std::vector<std::u32string> literals;
  std::vector<schema::Shape> shapes;
  std::vector<schema::Choice> choices;
};

}  // namespace mx
