// Multiplies unions out, so that each place in a value has a flat list of shapes.

#include <algorithm>
#include <iterator>
#include <map>
#include <utility>

#include "base/error.h"
#include "schema/analysis.h"
#include "schema/constraint.h"
#include "schema/keywords.h"

namespace mx::schema {
namespace {

constexpr int64_t kMaxSchemaBytes = 1 << 20;
constexpr int kMaxIndirections = 64;
// About what a shape's memory and making cost, in the budget's steps.
constexpr size_t kStepsPerShape = 64;

// Subschemas that all apply to one value.
using Terms = std::vector<SubschemaId>;

// A way through the unions, after which only the terms' own keywords are left to meet.
struct Alternative {
  Terms terms;
  std::vector<Pick> picks;
};
using Alternatives = std::vector<Alternative>;
using Rules = std::vector<const Subschema*>;

class Compiler {
 public:
  explicit Compiler(const Json& root) : document_(ReadKeywords(root)), budget_(root) {}

  Schema Compile() && {
    draft_.schema.choices.emplace_back();  // kNothing
    draft_.origins.emplace_back();
    ChoiceOf({0});
    // Filling a choice may add more.
    for (size_t i = 0; i < queue_.size(); ++i) Fill(kRoot + static_cast<ChoiceId>(i), *queue_[i]);
    Analyse(draft_, budget_);
    draft_.schema.literals = std::move(document_.literals);
    return std::move(draft_.schema);
  }

 private:
  const Subschema& At(SubschemaId id) const { return document_.subschemas[id]; }

  // The same terms give the same choice, which is what closes a recursive schema.
  ChoiceId ChoiceOf(Terms terms) {
    budget_.Spend(1 + terms.size());
    std::ranges::sort(terms);
    terms.erase(std::unique(terms.begin(), terms.end()), terms.end());
    const auto [known, added] = ids_.try_emplace(std::move(terms), draft_.origins.size());
    if (added) {
      budget_.Spend(kStepsPerShape / 4);
      queue_.push_back(&known->first);
      draft_.schema.choices.emplace_back();
      draft_.origins.push_back({&At(known->first.empty() ? 0 : known->first.back()).place});
    }
    return known->second;
  }

  Alternatives Multiply(const Alternatives& left, const Alternatives& right, const Json& place) {
    CheckAlternatives(std::ssize(left) * std::ssize(right), place);
    Alternatives product;
    for (const Alternative& a : left) {
      for (const Alternative& b : right) {
        Alternative& both = product.emplace_back(Alternative{{}, a.picks});
        std::ranges::set_union(a.terms, b.terms, std::back_inserter(both.terms));
        both.picks.insert(both.picks.end(), b.picks.begin(), b.picks.end());
        budget_.Spend(4 + both.terms.size() + both.picks.size());
      }
    }
    return product;
  }

  Alternatives Expand(SubschemaId id, int depth) {
    const Subschema& subschema = At(id);
    budget_.Spend(4);
    if (depth > kMaxIndirections) {
      Fail(Code::kInvalidArgument,
           "{} refers to itself with no array or object between, or lies under more than the limit "
           "of {} references and unions",
           subschema.place.Where(), kMaxIndirections);
    }
    Alternatives result = {{{id}, {}}};
    for (const SubschemaId part : subschema.all_of) {
      result = Multiply(result, Expand(part, depth + 1), subschema.place);
    }
    for (const Union& options : subschema.unions) {
      Alternatives sum;
      for (size_t branch = 0; branch < options.branches.size(); ++branch) {
        for (Alternative& alternative : Expand(options.branches[branch], depth + 1)) {
          if (options.exclusive) alternative.picks.push_back({&options, branch});
          sum.push_back(std::move(alternative));
        }
        CheckAlternatives(std::ssize(sum), options.place);
      }
      result = Multiply(result, sum, options.place);
    }
    return result;
  }

  void Fill(ChoiceId id, const Terms& terms) {
    Alternatives alternatives(1);
    for (const SubschemaId term : terms) {
      alternatives = Multiply(alternatives, Expand(term, 0), At(term).place);
    }
    std::vector<Shape>& shapes = draft_.schema.shapes;
    const auto begin = static_cast<ShapeId>(shapes.size());
    for (const Alternative& alternative : alternatives) {
      Rules rules;
      for (const SubschemaId term : alternative.terms) rules.push_back(&At(term));
      const size_t before = shapes.size();
      const std::string_view fault = AddShapes(rules);
      draft_.picks.resize(shapes.size(), alternative.picks);
      budget_.Spend((shapes.size() - before) * alternative.picks.size());
      if (std::ssize(shapes) == begin) draft_.origins[id] = {&rules.back()->place, fault};
    }
    draft_.schema.choices[id] = {begin, static_cast<ShapeId>(shapes.size())};
  }

  // Returns why there is no shape, should there be none.
  std::string_view AddShapes(const Rules& rules) {
    uint32_t kinds = kAllKinds;
    std::string_view fault = "its type conflicts with another keyword";
    for (const Subschema* rule : rules) {
      kinds &= rule->kinds;
      if (rule->kinds == 0) fault = "it forbids every type, yet a value is required here";
    }
    for (uint8_t index = 0; index <= static_cast<uint8_t>(Kind::kObject); ++index) {
      Shape shape;
      shape.kind = Kind{index};
      if ((kinds & Bit(shape.kind)) == 0) continue;
      budget_.Spend(kStepsPerShape + rules.size());
      if (shape.kind == Kind::kNumber && !MergeNumbers(rules, shape)) {
        fault = "no number of its type lies within its bounds";
      } else if (shape.kind == Kind::kString && !MergeStrings(rules, shape)) {
        fault = "no string meets its minLength, maxLength, format and listed values together";
      } else if (shape.kind == Kind::kArray && !MergeArrays(rules, shape)) {
        fault = "its minItems is above its maxItems";
      } else {
        if (shape.kind == Kind::kObject) MergeObjects(rules, shape);
        draft_.schema.shapes.push_back(std::move(shape));
      }
    }
    return fault;
  }

  static bool MergeNumbers(const Rules& rules, Shape& shape) {
    Bounds bounds;
    bool integers = false;
    for (const Subschema* rule : rules) {
      bounds = {std::max(bounds.min, rule->bounds.min), std::min(bounds.max, rule->bounds.max)};
      integers |= rule->integers;
    }
    shape.numbers = NumberRange(bounds, integers);
    return !shape.numbers.empty();
  }

  bool MergeStrings(const Rules& rules, Shape& shape) {
    for (const Subschema* rule : rules) {
      shape.count = shape.count & rule->length;
      if (rule->format != nullptr) {
        if (shape.format != nullptr && shape.format != rule->format) return false;
        shape.format = rule->format;
      }
      if (rule->literals.empty()) continue;
      budget_.Spend(rule->literals.size());
      if (shape.literals.empty()) shape.literals = rule->literals;
      std::erase_if(shape.literals,
                    [&](LiteralId id) { return !std::ranges::binary_search(rule->literals, id); });
      if (shape.literals.empty()) return false;
    }
    if (!shape.literals.empty()) {
      const StringFormat* const format = std::exchange(shape.format, nullptr);
      std::erase_if(shape.literals, [&](LiteralId id) {
        const std::u32string& text = document_.literals[id];
        return !shape.count.Contains(std::ssize(text)) ||
               (format != nullptr && format->match(text) != Progress::kWhole);
      });
      return !shape.literals.empty();
    }
    if (shape.format == nullptr) return !shape.count.empty();
    const Count usual = {shape.format->min_length, shape.format->max_length};
    shape.count = shape.count & usual;
    if (shape.count.empty()) return false;
    if (shape.count.min != usual.min || shape.count.max != usual.max) {
      Fail(Code::kUnsupported,
           R"({} narrows the format "{}" with minLength or maxLength, which mx does not enforce)",
           rules.back()->place.Where(), shape.format->name);
    }
    return true;
  }

  bool MergeArrays(const Rules& rules, Shape& shape) {
    size_t prefix_size = 0;
    for (const Subschema* rule : rules) {
      shape.count = shape.count & rule->item_count;
      prefix_size = std::max(prefix_size, rule->prefix_items.size());
    }
    const auto item = [&](size_t index) {
      Terms terms;
      budget_.Spend(rules.size());
      for (const Subschema* rule : rules) {
        const auto term =
            index < rule->prefix_items.size() ? rule->prefix_items[index] : rule->items;
        if (term) terms.push_back(*term);
      }
      return ChoiceOf(std::move(terms));
    };
    for (size_t index = 0; index < prefix_size; ++index) shape.prefix.push_back(item(index));
    shape.rest = item(prefix_size);
    return !shape.count.empty();
  }

  void MergeObjects(const Rules& rules, Shape& shape) {
    std::map<LiteralId, Presence> names;
    Terms others;
    for (const Subschema* rule : rules) {
      for (const auto& [name, member] : rule->members) {
        names[name] = std::max(names[name], member.presence);
      }
      if (rule->additional_properties) others.push_back(*rule->additional_properties);
    }
    for (const auto& [name, presence] : names) {
      Terms terms;
      budget_.Spend(4 * rules.size());
      for (const Subschema* rule : rules) {
        const auto member = rule->members.find(name);
        const bool listed = member != rule->members.end() && member->second.value;
        const auto term = listed ? member->second.value : rule->additional_properties;
        if (term) terms.push_back(*term);
      }
      shape.properties.push_back({name, ChoiceOf(std::move(terms)), presence});
    }
    // Whoever lists properties and is silent on others does not want a model to invent some.
    const bool closed = others.empty() && std::ranges::any_of(rules, &Subschema::lists_properties);
    shape.rest = closed ? kNothing : ChoiceOf(std::move(others));
  }

  Document document_;
  Budget budget_;
  Draft draft_;
  std::map<Terms, ChoiceId> ids_;
  std::vector<const Terms*> queue_;
};

}  // namespace
}  // namespace mx::schema

namespace mx {

std::shared_ptr<const Schema> CompileSchema(std::string_view text, std::string source) {
  if (std::ssize(text) > schema::kMaxSchemaBytes) {
    Fail(Code::kInvalidArgument, "{} has {} bytes; the limit is {}", source, text.size(),
         schema::kMaxSchemaBytes);
  }
  try {
    const Json root = Json::Parse(text, std::move(source));
    return std::make_shared<Schema>(schema::Compiler(root).Compile());
  } catch (const Error& error) {
    // Json blames a file for every fault, but a schema is an argument.
    if (error.code() != Code::kBadFile) throw;
    Fail(Code::kInvalidArgument, "{}", error.what());
  }
}

}  // namespace mx
