#pragma once

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json.h"
#include "schema/keywords.h"
#include "schema/shapes.h"

namespace mx::schema {

// Of the shapes that one value may be matched against at once.
constexpr int64_t kMaxAlternatives = 2048;

// Bounds the work of compiling, which unions can otherwise make exponential.
class Budget {
 public:
  explicit Budget(Json root) : root_(std::move(root)) {}
  void Spend(size_t steps);

 private:
  Json root_;
  size_t spent_ = 0;
};

// A branch of a oneOf.
struct Pick {
  const Union* from;
  size_t branch;
};

// For messages: where a choice was written, and why it has no shapes, if it has none.
struct Origin {
  const Json* place = nullptr;
  std::string_view fault = "it has no alternatives";
};

// A schema with what is known of its source.
struct Draft {
  Schema schema;
  std::vector<Origin> origins;           // for each choice
  std::vector<std::vector<Pick>> picks;  // for each shape
};

void CheckAlternatives(int64_t count, const Json& place);

// Fills in the nesting of shapes and choices. Refuses a schema that allows no value, is too
// ambiguous, or has a oneOf whose branches may overlap.
void Analyse(Draft& draft, Budget& budget);

}  // namespace mx::schema
