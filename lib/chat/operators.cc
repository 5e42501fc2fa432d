#include "chat/operators.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "chat/json_text.h"
#include "chat/strings.h"

namespace mx::chat {
namespace {

using Kind = Value::Kind;

// What a string or object costs before it has any content.
constexpr int64_t kAllocationSteps = 4;

[[noreturn]] void FailOperation(std::string_view operation, const Value& left, const Value& right) {
  Fail(Code::kInvalidArgument, "'", operation, "' does not work on ", left.KindName(), " and ",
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
  if (!std::isfinite(result))
    Fail(Code::kInvalidArgument, "'", operation, "' has no finite result");
  return result;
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
  if (operation == "**") return b < 0 ? rough : Value(int64_t{std::llround(rough.number())});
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
      if (budget.SpendOn(part).Is(Kind::kString)) {
        text.Append(part.text());
      } else {
        items.insert(items.end(), part.list().begin(), part.list().end());
      }
    }
  }
  return parts[0].Is(Kind::kString) ? Value(std::move(text)) : Value(std::move(items));
}

bool IsSequence(const Value& value) { return value.Is(Kind::kString) || value.Is(Kind::kList); }

}  // namespace

void Budget::Spend(int64_t steps) {
  spent_ += steps;
  if (spent_ > kMaxSteps)
    Fail(Code::kInvalidArgument, "it passes the limit of ", kMaxSteps, " steps");
}

Value Budget::SpendOn(Value value) {
  if (value.Is(Kind::kString)) SpendBytes(value.weight());
  if (value.Is(Kind::kList)) Spend(std::ssize(value.list()));
  if (value.Is(Kind::kDict)) Spend(kAllocationSteps * std::ssize(value.dict()));
  return value;
}

bool Less(const Value& left, const Value& right) {
  if (left.IsWhole() && right.IsWhole()) return left.integer() < right.integer();
  if (left.IsNumber() && right.IsNumber()) return left.number() < right.number();
  if (left.kind() != right.kind() || !IsSequence(left)) FailOperation("<", left, right);
  if (left.Is(Kind::kString)) return left.bytes() < right.bytes();
  const auto [one, other] = std::ranges::mismatch(left.list(), right.list(), Equal);
  return other != right.list().end() && (one == left.list().end() || Less(*one, *other));
}

Value Operate(std::string_view operation, const Value& left, const Value& right, Budget& budget) {
  if (operation == "in") return Contains(right, left, budget);
  if (operation == "not in") return !Contains(right, left, budget);
  if (operation == "~") return Chain({ToText(left), ToText(right)}, 1, budget);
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
  budget.Spend(kAllocationSteps * value.weight());
  const std::vector<size_t> starts = CharacterStarts(value.bytes());
  for (size_t i = 1; i < starts.size(); ++i) {
    items.emplace_back(value.text().Part(starts[i - 1], starts[i] - starts[i - 1]));
  }
  return items;
}

Value Subscript(const Value& value, const Value& key, Budget& budget) {
  if (value.Is(Kind::kUndefined)) {
    Fail(Code::kInvalidArgument, "an undefined value has no '", ToText(key).bytes().substr(0, 80),
         "'");
  }
  if (budget.SpendOn(key).Is(Kind::kString)) return value[key.bytes()];
  if (value.Is(Kind::kDict)) {
    const Value* found = value.dict().Find(key);
    return found != nullptr ? *found : Value();
  }
  if (!IsSequence(value) || !key.IsWhole()) return {};
  const bool is_list = value.Is(Kind::kList);
  const int64_t size =
      is_list ? std::ssize(value.list()) : CountCharacters(budget.SpendOn(value).bytes());
  const int64_t index = key.integer() + (key.integer() < 0 ? size : 0);
  if (index < 0 || index >= size) return {};
  return is_list ? value.list()[index] : Slice(value, index, index + 1, {});
}

Value Slice(const Value& value, const Value& start, const Value& stop, const Value& step) {
  const bool is_text = value.Is(Kind::kString);
  const std::vector<size_t> starts = CharacterStarts(is_text ? value.bytes() : "");
  const int64_t size = is_text ? std::ssize(starts) - 1 : std::ssize(value.list());
  const int64_t stride = step.IsAbsent() ? 1 : std::clamp(step.integer(), -size - 1, size + 1);
  if (stride == 0) Fail(Code::kInvalidArgument, "the step of a slice is zero");
  const int64_t low = stride > 0 ? 0 : -1;
  const auto bound = [&](const Value& given, bool is_low) {
    if (given.IsAbsent()) return is_low ? low : low + size;
    return std::clamp(given.integer() + (given.integer() < 0 ? size : 0), low, low + size);
  };
  Text text;
  List items;
  const int64_t end = bound(stop, stride < 0);
  for (int64_t i = bound(start, stride > 0); stride > 0 ? i < end : i > end; i += stride) {
    if (is_text) {
      text.Append(value.text(), starts[i], starts[i + 1] - starts[i]);
    } else {
      items.push_back(value.list()[i]);
    }
  }
  return is_text ? Value(std::move(text)) : Value(std::move(items));
}

}  // namespace mx::chat
