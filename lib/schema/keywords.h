#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/json.h"
#include "schema/shapes.h"

namespace mx::schema {

using SubschemaId = int32_t;

constexpr uint32_t Bit(Kind kind) { return 1U << static_cast<uint32_t>(kind); }
constexpr uint32_t kAllKinds = 2 * Bit(Kind::kObject) - 1;

// From anyOf, oneOf or enum.
struct Union {
  Json place;
  std::vector<SubschemaId> branches;
  bool exclusive = false;
};

// What one schema object says. A constant is put as the rules that only it meets.
struct Subschema {
  explicit Subschema(Json json) : place(std::move(json)) {}

  Json place;
  uint32_t kinds = kAllKinds;
  bool integers = false;
  Bounds bounds;

  Count length;
  const StringFormat* format = nullptr;
  std::vector<LiteralId> literals;  // sorted

  Count item_count;
  std::vector<SubschemaId> prefix_items;
  std::optional<SubschemaId> items;

  struct Member {
    std::optional<SubschemaId> value;
    Presence presence = Presence::kOptional;
  };
  std::map<LiteralId, Member> members;
  bool lists_properties = false;
  std::optional<SubschemaId> additional_properties;

  std::vector<SubschemaId> all_of;  // with $ref and const
  std::vector<Union> unions;
};

struct Document {
  std::vector<Subschema> subschemas;  // the root comes first
  std::vector<std::u32string> literals;
};

// Reads every subschema that the root leads to, and refuses any keyword that is not enforced.
Document ReadKeywords(const Json& root);

}  // namespace mx::schema
