#include "schema/analysis.h"

#include <algorithm>
#include <format>
#include <set>

#include "base/error.h"

namespace mx::schema {
namespace {

// The most deeply nested of the values that every value of the shape holds, if there are any.
std::optional<ChoiceId> DeepestNeeded(const Schema& schema, const Shape& shape) {
  std::optional<ChoiceId> deepest;
  const auto need = [&](ChoiceId id) {
    if (!deepest || schema.choices[id].nesting > schema.choices[*deepest].nesting) deepest = id;
  };
  for (const Property& property : shape.properties) {
    if (property.needed()) need(property.value);
  }
  if (shape.kind == Kind::kArray) {
    const int64_t distinct = std::min(shape.count.min, std::ssize(shape.prefix) + 1);
    for (int64_t index = 0; index < distinct; ++index) need(shape.Item(index));
  }
  return deepest;
}

// After n rounds, every nesting below n is final.
void FindNesting(Schema& schema) {
  for (bool changed = true; std::exchange(changed, false);) {
    for (auto choice = schema.choices.rbegin(); choice != schema.choices.rend(); ++choice) {
      for (const ShapeId id : choice->shapes()) {
        Shape& shape = schema.shapes[id];
        const std::optional<ChoiceId> inner = DeepestNeeded(schema, shape);
        const int32_t nesting =
            (shape.kind >= Kind::kArray ? 1 : 0) + (inner ? schema.choices[*inner].nesting : 0);
        if (nesting >= shape.nesting) continue;
        shape.nesting = nesting;
        choice->nesting = std::min(choice->nesting, nesting);
        changed = true;
      }
    }
  }
}

// Follows what is required down to the cause.
void CheckSatisfiable(const Draft& draft) {
  const Schema& schema = draft.schema;
  if (schema.choices[kRoot].nesting != kNever) return;
  std::set<ChoiceId> visited;
  for (ChoiceId id = kRoot;;) {
    const Choice& choice = schema.choices[id];
    std::string fault;
    if (choice.nesting != kNever) {
      id = kRoot;
      fault = std::format("it requires nesting deeper than the limit of {}", kMaxNesting);
    } else if (choice.begin == choice.end) {
      fault = draft.origins[id].fault;
    } else if (!visited.insert(id).second) {
      fault = "it requires itself without end";
    } else {
      id = DeepestNeeded(schema, schema.shapes[choice.begin]).value();
      continue;
    }
    Fail(Code::kInvalidArgument, "{} allows no value: {}", draft.origins[id].place->Where(), fault);
  }
}

// Proves that no value written for one shape is valid for another. False means only "not proved".
class Separator {
 public:
  Separator(const Schema& schema, Budget& budget) : schema_(schema), budget_(budget) {}

  bool Separates(const Shape& written, const Shape& other, int depth = 0) {
    budget_.Spend(1);
    if (written.kind != other.kind || written.nesting == kNever || other.nesting == kNever ||
        (written.count & other.count).empty()) {
      return true;
    }
    switch (written.kind) {
      case Kind::kNumber:
        return written.numbers.bounds().max < other.numbers.bounds().min ||
               written.numbers.bounds().min > other.numbers.bounds().max;
      case Kind::kString:
        return SeparatesStrings(written, other);
      case Kind::kArray:
        return SeparatesArrays(written, other, depth);
      case Kind::kObject:
        return SeparatesObjects(written, other, depth);
      default:
        return false;
    }
  }

 private:
  static constexpr int kMaxProofDepth = 3;

  bool SeparatesChoices(ChoiceId written, ChoiceId other, int depth) {
    budget_.Spend(1);
    if (depth == kMaxProofDepth) return false;
    if (schema_.choices[other].shapes().empty()) return true;
    for (const ShapeId a : schema_.choices[written].shapes()) {
      for (const ShapeId b : schema_.choices[other].shapes()) {
        if (!Separates(schema_.shapes[a], schema_.shapes[b], depth + 1)) return false;
      }
    }
    return true;
  }

  bool SeparatesStrings(const Shape& written, const Shape& other) {
    budget_.Spend(written.literals.size());
    return !written.literals.empty() && !other.literals.empty() &&
           std::ranges::none_of(written.literals, [&](LiteralId id) {
             return std::ranges::binary_search(other.literals, id);
           });
  }

  bool SeparatesArrays(const Shape& written, const Shape& other, int depth) {
    const int64_t distinct = std::max(std::ssize(written.prefix), std::ssize(other.prefix)) + 1;
    for (int64_t i = 0; i < std::min(distinct, (written.count & other.count).min); ++i) {
      if (SeparatesChoices(written.Item(i), other.Item(i), depth)) return true;
    }
    return false;
  }

  bool SeparatesObjects(const Shape& written, const Shape& other, int depth) {
    budget_.Spend(written.properties.size() + other.properties.size());
    const auto always_written = [&](const Property& property) {
      if (!property.needed()) return false;
      const ChoiceId value = other.Member(property.name).value;
      return value != kNothing && SeparatesChoices(property.value, value, depth);
    };
    const auto required_by_other = [&](const Property& property) {
      return property.presence == Presence::kRequired &&
             SeparatesChoices(written.Member(property.name).value, property.value, depth);
    };
    return std::ranges::any_of(written.properties, always_written) ||
           std::ranges::any_of(other.properties, required_by_other);
  }

  const Schema& schema_;
  Budget& budget_;
};

void CheckExclusive(const Draft& draft, Budget& budget) {
  const Schema& schema = draft.schema;
  Separator separator(schema, budget);
  const auto check = [&](ShapeId a, const Pick& mine, ShapeId b) {
    budget.Spend(1 + draft.picks[b].size() / 4);
    for (const Pick& theirs : draft.picks[b]) {
      if (mine.from != theirs.from || mine.branch == theirs.branch) continue;
      if (separator.Separates(schema.shapes[a], schema.shapes[b])) continue;
      Fail(Code::kUnsupported,
           "{} is not enforced, since one value may fit both its branches {} and {}; use anyOf, or "
           "give each branch a required property with its own const",
           mine.from->place.Where(), mine.branch, theirs.branch);
    }
  };
  for (const Choice& choice : schema.choices) {
    for (const ShapeId a : choice.shapes()) {
      for (const Pick& pick : draft.picks[a]) {
        for (const ShapeId b : choice.shapes()) check(a, pick, b);
      }
    }
  }
}

// Visits each set of choices that one value can be matched against together.
void CheckAmbiguity(const Draft& draft, Budget& budget) {
  const Schema& schema = draft.schema;
  std::set<std::set<ChoiceId>> known = {{kRoot}};
  std::vector<const std::set<ChoiceId>*> pending = {&*known.begin()};
  while (!pending.empty()) {
    const std::set<ChoiceId>& together = *pending.back();
    pending.pop_back();
    std::vector<const Shape*> arrays;
    std::vector<const Shape*> objects;
    std::set<LiteralId> names = {-1};  // which stands for all others
    int64_t longest_prefix = 0;
    int64_t count = 0;
    for (const ChoiceId choice : together) {
      for (const ShapeId id : schema.choices[choice].shapes()) {
        const Shape& shape = schema.shapes[id];
        budget.Spend(1 + shape.properties.size());
        CheckAlternatives(++count, *draft.origins[choice].place);
        if (shape.kind == Kind::kArray) arrays.push_back(&shape);
        if (shape.kind == Kind::kObject) objects.push_back(&shape);
        for (const Property& property : shape.properties) names.insert(property.name);
        longest_prefix = std::max(longest_prefix, std::ssize(shape.prefix));
      }
    }
    const auto follow = [&](const std::vector<const Shape*>& shapes, auto inner_choice) {
      std::set<ChoiceId> inner;
      for (const Shape* shape : shapes) {
        if (const ChoiceId id = inner_choice(*shape); id != kNothing) inner.insert(id);
      }
      budget.Spend(1 + shapes.size() / 4 + 4 * inner.size());
      const auto [entry, added] = known.insert(std::move(inner));
      if (added) pending.push_back(&*entry);
    };
    for (int64_t index = 0; index <= longest_prefix; ++index) {
      follow(arrays, [&](const Shape& shape) { return shape.Item(index); });
    }
    for (const LiteralId name : names) {
      follow(objects, [&](const Shape& shape) { return shape.Member(name).value; });
    }
  }
}

}  // namespace

void Budget::Spend(size_t steps) {
  constexpr size_t kMaxSteps = 4'000'000;
  spent_ += steps;
  if (spent_ <= kMaxSteps) return;
  Fail(Code::kInvalidArgument,
       "{} is too complex: its unions and references take more than the limit of {} steps to "
       "compile",
       root_.Where(), kMaxSteps);
}

void CheckAlternatives(int64_t count, const Json& place) {
  if (count <= kMaxAlternatives) return;
  Fail(Code::kInvalidArgument, "{} gives one value more than the limit of {} alternatives",
       place.Where(), kMaxAlternatives);
}

void Analyse(Draft& draft, Budget& budget) {
  FindNesting(draft.schema);
  CheckSatisfiable(draft);
  CheckAmbiguity(draft, budget);
  CheckExclusive(draft, budget);
}

}  // namespace mx::schema
