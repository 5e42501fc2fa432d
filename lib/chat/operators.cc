#include "chat/operators.h"

#include <algorithm>
#include <cmath>
#include <compare>

#include "base/error.h"
#include "chat/strings.h"
#include "chat/value_text.h"
#include "text/utf8.h"

namespace mx::chat {
namespace {

using Kind = Value::Kind;

[[noreturn]] void FailOperation(std::string_view operation, const Value& left, const Value& right) {
  Fail(Code::kInvalidArgument, "'{}' does not work on {} and {}", operation, left.KindName(),
       right.KindName());
}

bool Contains(const Value& whole, const Value& part, Budget& budget) {
  budget.SpendOn(part);
  if (whole.Is(Kind::kDict)) return whole.dict().Find(part) != nullptr;
  budget.SpendBytes(whole.weight());
  if (whole.Is(Kind::kString)) return Has(whole.bytes(), part.bytes());
  return std::ranges::any_of(Items(whole, budget),
                             [&](const Value& item) { return Equal(item, part); });
}

Value CalculateFloat(std::string_view operation, double left, double right) {
  const double result = operation == "+"    ? left + right
                        : operation == "-"  ? left - right
                        : operation == "*"  ? left * right
                        : operation == "/"  ? left / right
                        : operation == "//" ? std::floor(left / right)
                        : operation == "%"  ? left - right * std::floor(left / right)
                                            : std::pow(left, right);
  if (!std::isfinite(result)) Fail(Code::kInvalidArgument, "'{}' has no finite result", operation);
  return result;
}

// A double would round it.
int64_t WholePower(int64_t base, int64_t exponent) {
  if (exponent == 0) return 1;
  if (base >= -1 && base <= 1) return exponent % 2 == 0 ? base * base : base;
  int64_t power = base;
  while (--exponent > 0) power *= base;
  return power;
}

Value Calculate(std::string_view operation, const Value& left, const Value& right) {
  Value rough = CalculateFloat(operation, left.number(), right.number());
  if (!left.IsWhole() || !right.IsWhole() || operation == "/") return rough;
  if (std::abs(rough.number()) > 0x1p62) Fail(Code::kInvalidArgument, "a whole number overflows");
  const int64_t a = left.integer();
  const int64_t b = right.integer();
  if (operation == "+") return a + b;
  if (operation == "-") return a - b;
  if (operation == "*") return a * b;
  if (operation == "**") return b < 0 ? rough : WholePower(a, b);
  const int64_t remainder = b == -1 ? 0 : a % b;
  const bool rounds_down = remainder != 0 && (remainder < 0) != (b < 0);
  return operation == "%" ? remainder + (rounds_down ? b : 0) : a / b - (rounds_down ? 1 : 0);
}

Value Chain(const List& parts, int64_t times, Budget& budget) {
  Text text;
  List items;
  for (int64_t i = 0; i < times; ++i) {
    for (const Value& part : parts) {
      budget.Spend(1);
      if (part.Is(Kind::kString)) {
        budget.SpendBytes(std::ssize(part.bytes()));
        text.Append(part.text());
      } else {
        CheckValueBytes(kItemBytes * (items.size() + part.list().size()));
        items.insert(items.end(), part.list().begin(), part.list().end());
      }
    }
  }
  return parts[0].Is(Kind::kString) ? Value(std::move(text)) : budget.SpendOn(std::move(items));
}

bool IsSequence(const Value& value) { return value.Is(Kind::kString) || value.Is(Kind::kList); }

// Items of lists need no order where they are equal.
std::partial_ordering Order(const Value& left, const Value& right, bool are_items) {
  if (left.IsWhole() && right.IsWhole()) return left.integer() <=> right.integer();
  if (left.IsNumber() && right.IsNumber()) return left.number() <=> right.number();
  if (left.kind() != right.kind() || !IsSequence(left)) {
    if (are_items && Equal(left, right)) return std::partial_ordering::equivalent;
    FailOperation("<", left, right);
  }
  if (left.Is(Kind::kString)) return left.bytes() <=> right.bytes();
  return std::lexicographical_compare_three_way(
      left.list().begin(), left.list().end(), right.list().begin(), right.list().end(),
      [](const Value& one, const Value& other) { return Order(one, other, /*are_items=*/true); });
}

// In characters, for a string.
int64_t SizeOf(const Value& sequence, Budget& budget) {
  return sequence.Is(Kind::kString) ? CountCharacters(budget.SpendOn(sequence).bytes())
                                    : std::ssize(sequence.list());
}

}  // namespace

bool Less(const Value& left, const Value& right) {
  return std::is_lt(Order(left, right, /*are_items=*/false));
}

Value Operate(std::string_view operation, const Value& left, const Value& right, Budget& budget) {
  if (operation == "in") return Contains(right, left, budget);
  if (operation == "not in") return !Contains(right, left, budget);
  if (operation == "~") return Chain({AsString(left, budget), AsString(right, budget)}, 1, budget);
  if (operation.find_first_of("=<>") != operation.npos) {
    budget.SpendBytes(std::min(left.weight(), right.weight()));
    if (operation == "==" || operation == "!=") return Equal(left, right) == (operation == "==");
    if (operation == "<" || operation == ">=") return Less(left, right) == (operation == "<");
    return Less(right, left) == (operation == ">");
  }
  if (left.IsNumber() && right.IsNumber()) return Calculate(operation, left, right);
  if (operation == "+" && IsSequence(left) && left.kind() == right.kind()) {
    return Chain({left, right}, 1, budget);
  }
  if (operation == "*" && IsSequence(left)) return Chain({left}, right.integer(), budget);
  if (operation == "*" && IsSequence(right)) return Chain({right}, left.integer(), budget);
  FailOperation(operation, left, right);
}

List Items(const Value& value, Budget& budget) {
  if (budget.SpendOn(value).Is(Kind::kUndefined)) return {};
  if (!value.Is(Kind::kDict) && !value.Is(Kind::kString)) return value.list();
  List items;
  if (value.Is(Kind::kDict)) {
    for (const Dict::Member& member : value.dict()) items.push_back(member.first);
    return items;
  }
  budget.SpendStrings(CountCharacters(value.bytes()));
  for (std::string_view rest = value.bytes(); !rest.empty();) {
    const std::string_view character = rest.substr(0, FirstCharacter(rest).length);
    items.emplace_back(value.text().Part(character));
    rest.remove_prefix(character.size());
  }
  return items;
}

Value Subscript(const Value& value, const Value& key, Budget& budget) {
  if (value.Is(Kind::kUndefined)) {
    Fail(Code::kInvalidArgument, "an undefined value has no '{}'",
         ToText(key).bytes().substr(0, 80));
  }
  if (budget.SpendOn(key).Is(Kind::kString)) return value[key.bytes()];
  if (value.Is(Kind::kDict)) {
    const Value* found = value.dict().Find(key);
    return found != nullptr ? *found : Value();
  }
  if (!IsSequence(value) || !key.IsWhole()) return {};
  const int64_t size = SizeOf(value, budget);
  const int64_t index = key.integer() + (key.integer() < 0 ? size : 0);
  if (index < 0 || index >= size) return {};
  return value.Is(Kind::kList) ? value.list()[index] : Slice(value, index, index + 1, {}, budget);
}

Value Slice(const Value& value, const Value& start, const Value& stop, const Value& step,
            Budget& budget) {
  const int64_t size = SizeOf(value, budget);
  const int64_t stride = step.IsAbsent() ? 1 : std::clamp(step.integer(), -size - 1, size + 1);
  if (stride == 0) Fail(Code::kInvalidArgument, "the step of a slice is zero");
  const int64_t low = stride > 0 ? 0 : -1;
  const auto bound = [&](const Value& given, bool is_low) {
    if (given.IsAbsent()) return is_low ? low : low + size;
    return std::clamp(given.integer() + (given.integer() < 0 ? size : 0), low, low + size);
  };
  const int64_t begin = bound(start, stride > 0);
  const int64_t end = bound(stop, stride < 0);
  const bool is_text = value.Is(Kind::kString);
  if (is_text && stride == 1) {
    const std::string_view rest = SkipCharacters(value.bytes(), begin);
    const size_t length = rest.size() - SkipCharacters(rest, end - begin).size();
    return budget.SpendOn(value.text().Part(rest.substr(0, length)));
  }
  const List all = Items(value, budget);
  List items;
  for (int64_t i = begin; stride > 0 ? i < end : i > end; i += stride) items.push_back(all[i]);
  return is_text ? Value(Join(items, {})) : budget.SpendOn(std::move(items));
}

Value AsString(const Value& value, Budget& budget) {
  if (value.Is(Kind::kString)) return value;
  Value string = ToText(value);
  budget.SpendCharacters(value.weight() / 2 + string.weight());
  return string;
}

}  // namespace mx::chat
