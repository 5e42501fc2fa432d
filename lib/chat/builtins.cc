#include "chat/builtins.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <ctime>
#include <iomanip>
#include <optional>

#include "base/error.h"
#include "chat/json_text.h"
#include "chat/strings.h"
#include "text/utf8.h"

namespace mx::chat {
namespace {

using Kind = Value::Kind;

constexpr int64_t kMaxRange = 100'000;

// One use of a builtin.
struct Use {
  // An argument, by its place or its name.
  Value operator()(size_t place, std::string_view name = "", const Value& absent = {}) {
    if (place < arguments.listed.size()) return arguments.listed[place];
    const Value* named = arguments.named.FindName(name);
    names_read += named != nullptr ? 1 : 0;
    return named != nullptr ? *named : absent;
  }
  Arguments ArgumentsFrom(size_t place) const {
    const List& all = arguments.listed;
    return {List(all.begin() + static_cast<int64_t>(std::min(place, all.size())), all.end()), {}};
  }
  Text AsText() const { return ToText(subject); }
  List AsItems() const { return Items(subject, budget); }

  const Value& subject;
  const Arguments& arguments;
  Budget& budget;
  size_t names_read = 0;
};

using Builtins = std::map<std::string_view, Value (*)(Use&)>;

Value RunBuiltin(const Builtins& table, std::string_view noun, std::string_view name, Use use) {
  const auto found = table.find(name);
  if (found == table.end()) {
    Fail(Code::kUnsupported, "mx does not support the ", noun, " '", name.substr(0, 80), "'");
  }
  use.budget.Spend(1);
  for (const Value& argument : use.arguments.listed) use.budget.SpendOn(argument);
  for (const auto& argument : use.arguments.named) use.budget.SpendOn(argument.second);
  Value result = found->second(use);
  if (use.names_read < use.arguments.named.size()) {
    Fail(Code::kUnsupported, "mx does not support the ", noun, " '", name, "' with ",
         JoinNames(use.arguments.named, [](const auto& named) { return named.first.bytes(); }));
  }
  use.budget.SpendOn(result);
  return result;
}

// Follows a path such as "function.name".
Value Follow(Value value, const Value& path, Budget& budget) {
  if (path.IsAbsent()) return value;
  for (const Value& key : path.IsWhole() ? List{path} : Split(path.text(), ".", -1)) {
    value = Subscript(value, key, budget);
  }
  return value;
}

List Column(Use& use, const Value& path) {
  List items = use.AsItems();
  for (Value& item : items) item = Follow(item, path, use.budget);
  return items;
}

template <bool kByAttribute, bool kKeep>
Value Select(Use& use) {
  const size_t place = kByAttribute ? 1 : 0;
  const Value test = use(place);
  const Arguments rest = use.ArgumentsFrom(place + 1);
  List kept;
  for (const Value& item : use.subject.IsAbsent() ? List() : use.AsItems()) {
    const Value tested = kByAttribute ? Follow(item, use(0), use.budget) : item;
    const bool passes =
        test.IsAbsent() ? tested.IsTrue() : ApplyTest(test.bytes(), tested, rest, use.budget);
    if (passes == kKeep) kept.push_back(item);
  }
  return kept;
}

Value Map(Use& use) {
  const bool by_filter = !use.arguments.listed.empty();
  if (Equal(use(0), "map")) Fail(Code::kUnsupported, "mx does not support a map of maps");
  List items = Column(use, by_filter ? Value() : use(0, "attribute"));
  const Value absent = by_filter ? Value() : use(1, "default");
  for (Value& item : items) {
    if (by_filter) item = ApplyFilter(use(0).bytes(), item, use.ArgumentsFrom(1), use.budget);
    if (item.Is(Kind::kUndefined)) item = absent;
  }
  return items;
}

Value SortKey(const Value& value, bool case_sensitive) {
  return value.Is(Kind::kString) && !case_sensitive ? ChangeCase(value.text(), Casing::kLower)
                                                    : value;
}

List Sorted(Use& use, const List& items, const Value& path, bool case_sensitive, bool reverse) {
  use.budget.SpendBytes(use.subject.weight() * static_cast<int>(std::bit_width(items.size())));
  std::vector<Dict::Member> keyed;
  for (const Value& item : items) {
    keyed.emplace_back(SortKey(Follow(item, path, use.budget), case_sensitive), item);
  }
  std::ranges::stable_sort(keyed, [&](const auto& one, const auto& other) {
    return reverse ? Less(other.first, one.first) : Less(one.first, other.first);
  });
  List sorted;
  for (const Dict::Member& entry : keyed) sorted.push_back(entry.second);
  return sorted;
}

Value Unique(Use& use) {
  use.budget.SpendBytes(use.subject.weight());
  Dict seen;
  List kept;
  for (const Value& item : use.AsItems()) {
    seen.Set(SortKey(item, false), {});
    if (seen.size() > kept.size()) kept.push_back(item);
  }
  return kept;
}

List Pairs(const Value& dict) {
  List pairs;
  if (dict.Is(Kind::kUndefined)) return pairs;
  for (const auto& [key, value] : dict.dict()) pairs.emplace_back(List{key, value});
  return pairs;
}

Value FirstOf(const List& items) { return items.empty() ? Value() : items.front(); }

Value Length(Use& use) {
  if (use.subject.Is(Kind::kString)) return CountCharacters(use.subject.bytes());
  return int64_t{std::ssize(use.subject.Is(Kind::kList) ? use.subject.list() : use.AsItems())};
}

Value Default(Use& use) {
  const Value other = use(0, "default_value", "");
  const bool when_false = use(1, "boolean").IsTrue();
  const bool keeps = when_false ? use.subject.IsTrue() : !use.subject.Is(Kind::kUndefined);
  return keeps ? use.subject : other;
}

template <class Number>
std::optional<Number> ReadNumber(const Value& value) {
  if (!value.Is(Kind::kString)) return std::nullopt;
  const std::string_view text = TrimWhitespace(value.bytes(), true, true);
  Number number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const bool read = error == std::errc() && end == text.data() + text.size();
  return read && std::isfinite(static_cast<double>(number)) ? std::optional(number) : std::nullopt;
}

std::optional<double> AsFloat(const Value& value) {
  return value.IsNumber() ? value.number() : ReadNumber<double>(value);
}

Value ToInteger(Use& use) {
  Value absent = use(0, "default", int64_t{0});
  if (use.subject.IsWhole()) return use.subject.integer();
  if (const auto whole = ReadNumber<int64_t>(use.subject)) return *whole;
  const std::optional<double> number = AsFloat(use.subject);
  return number && std::abs(*number) < 0x1p63 ? static_cast<int64_t>(*number) : absent;
}

Value ToFloat(Use& use) {
  Value absent = use(0, "default", 0.0);
  const std::optional<double> number = AsFloat(use.subject);
  return number ? *number : absent;
}

Text Indentation(const Value& width, Budget& budget) {
  return width.IsWhole() ? Operate("*", " ", width, budget).text() : width.text();
}

Value Indent(Use& use) {
  const Text margin = Indentation(use(0, "width", int64_t{4}), use.budget);
  const bool first = use(1, "first").IsTrue();
  const bool blank = use(2, "blank").IsTrue();
  Text text;
  const List lines = Split(use.subject.text(), "\n", -1);
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) text.Append("\n");
    if (i == 0 ? first : blank || lines[i].IsTrue()) text.Append(margin);
    text.Append(lines[i].text());
  }
  return text;
}

Value ToJson(Use& use) {
  JsonStyle style;
  style.ascii = use(0, "ensure_ascii").IsTrue();
  // What is copied into a style loses its origin, so it must be unable to spell a token.
  const auto punctuation = [](const Text& text) {
    if (text.bytes().find_first_not_of(" \t\r\n,:") == std::string::npos) return text.bytes();
    Fail(Code::kUnsupported, "mx does not support such an indent or separator in 'tojson'");
  };
  if (const Value indent = use(1, "indent"); !indent.IsAbsent()) {
    style.indent = punctuation(Indentation(indent, use.budget));
    style.comma = ",";
  }
  if (const Value separators = use(2, "separators"); !separators.IsAbsent()) {
    style.comma = punctuation(Subscript(separators, int64_t{0}, use.budget).text());
    style.colon = punctuation(Subscript(separators, int64_t{1}, use.budget).text());
  }
  style.sort_keys = use(3, "sort_keys").IsTrue();
  return WriteJson(use.subject, style);
}

List SplitSubject(Use& use, const Value& separator, const Value& limit) {
  List parts = Split(use.AsText(), separator, limit.IsAbsent() ? -1 : limit.integer());
  use.budget.Spend(4 * std::ssize(parts));
  return parts;
}

Value Replace(Use& use) {
  return Join(SplitSubject(use, ToText(use(0, "old")), use(2, "count")), ToText(use(1, "new")));
}

template <bool kLeft, bool kRight>
Value StripEnds(Use& use) {
  return Strip(use.AsText(), use(0, "chars"), kLeft, kRight);
}

template <Casing kCasing>
Value Recase(Use& use) {
  use.budget.Spend(use.subject.weight());
  return ChangeCase(use.AsText(), kCasing);
}

template <bool kAtStart>
Value HasEnd(Use& use) {
  const std::string& text = use.subject.bytes();
  const Value wanted = use(0);
  use.budget.SpendBytes(wanted.weight());
  return std::ranges::any_of(
      wanted.Is(Kind::kList) ? wanted.list() : List{wanted}, [&](const Value& end) {
        return kAtStart ? text.starts_with(end.bytes()) : text.ends_with(end.bytes());
      });
}

Value FindPart(Use& use) {
  const std::string_view text = use.subject.bytes();
  const size_t at = Find(text, use(0).bytes());
  return at == text.npos ? -1 : CountCharacters(text.substr(0, at));
}

template <Kind... kKinds>
Value IsOneOf(Use& use) {
  return (use.subject.Is(kKinds) || ...);
}

Value Remainder(Use& use, const Value& divisor) {
  return Operate("%", use.subject, divisor, use.budget);
}

Value Range(Use& use) {
  const bool has_start = use.arguments.listed.size() > 1;
  const Value stop = use(has_start ? 1 : 0).integer();
  const Value step = use(2, "", int64_t{1}).integer();
  List numbers;
  for (Value at = has_start ? use(0).integer() : 0;
       step.integer() < 0 ? Less(stop, at) : Less(at, stop);
       at = Operate("+", at, step, use.budget)) {
    if (std::ssize(numbers) == kMaxRange) {
      Fail(Code::kInvalidArgument, "a range is longer than the limit of ", kMaxRange);
    }
    numbers.push_back(at);
  }
  return numbers;
}

Value MakeDict(Use& use) {
  Dict members = use(0).IsAbsent() ? Dict() : use(0).dict();
  for (const auto& [key, value] : use.arguments.named) members.Set(key, value);
  use.names_read = use.arguments.named.size();
  return members;
}

Value FormatNow(Use& use) {
  const Text format = use(0, "format").text();
  if (format.size() > 256) Fail(Code::kInvalidArgument, "a date's format is over 256 bytes long");
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  use.budget.Spend(100);
  return Text(Concat(std::put_time(&local, format.bytes().c_str())),
              format.OriginOf(0, format.size()));
}

}  // namespace

Value ApplyFilter(std::string_view name, const Value& subject, const Arguments& arguments,
                  Budget& budget) {
  static const Builtins filters = {
      {"capitalize", Recase<Casing::kCapital>},
      {"count", Length},
      {"d", Default},
      {"default", Default},
      {"dictsort",
       [](Use& use) -> Value {
         return Sorted(use, Pairs(use.subject), int64_t{0}, use(0, "case_sensitive").IsTrue(),
                       use(2, "reverse").IsTrue());
       }},
      {"first", [](Use& use) { return FirstOf(use.AsItems()); }},
      {"float", ToFloat},
      {"indent", Indent},
      {"int", ToInteger},
      {"items", [](Use& use) -> Value { return Pairs(use.subject); }},
      {"join",
       [](Use& use) -> Value {
         return Join(Column(use, use(1, "attribute")), ToText(use(0, "d")));
       }},
      {"last", [](Use& use) { return Subscript(use.AsItems(), int64_t{-1}, use.budget); }},
      {"length", Length},
      {"list", [](Use& use) -> Value { return use.AsItems(); }},
      {"lower", Recase<Casing::kLower>},
      {"map", Map},
      {"max", [](Use& use) { return FirstOf(Sorted(use, use.AsItems(), {}, false, true)); }},
      {"min", [](Use& use) { return FirstOf(Sorted(use, use.AsItems(), {}, false, false)); }},
      {"reject", Select<false, false>},
      {"rejectattr", Select<true, false>},
      {"replace", Replace},
      {"reverse", [](Use& use) { return Slice(use.subject, {}, {}, int64_t{-1}); }},
      {"safe", [](Use& use) -> Value { return use.AsText(); }},
      {"select", Select<false, true>},
      {"selectattr", Select<true, true>},
      {"sort",
       [](Use& use) -> Value {
         return Sorted(use, use.AsItems(), use(2, "attribute"), use(1, "case_sensitive").IsTrue(),
                       use(0, "reverse").IsTrue());
       }},
      {"string", [](Use& use) -> Value { return use.AsText(); }},
      {"title", Recase<Casing::kTitle>},
      {"tojson", ToJson},
      {"trim", StripEnds<true, true>},
      {"unique", Unique},
      {"upper", Recase<Casing::kUpper>},
  };
  // Templates ask for the number of messages once for each of them.
  if (name != "length" || !subject.Is(Kind::kList)) budget.SpendOn(subject);
  return RunBuiltin(filters, "filter", name, {subject, arguments, budget});
}

bool ApplyTest(std::string_view name, const Value& subject, const Arguments& arguments,
               Budget& budget) {
  static const std::map<std::string_view, std::string_view> comparisons = {
      {"==", "=="}, {"eq", "=="}, {"equalto", "=="}, {"!=", "!="}, {"ne", "!="},
      {"<", "<"},   {"lt", "<"},  {"<=", "<="},      {"le", "<="}, {">", ">"},
      {"gt", ">"},  {">=", ">="}, {"ge", ">="},      {"in", "in"}};
  static const Builtins tests = {
      {"boolean", IsOneOf<Kind::kBool>},
      {"callable", IsOneOf<Kind::kFunction>},
      {"defined", [](Use& use) -> Value { return !use.subject.Is(Kind::kUndefined); }},
      {"divisibleby", [](Use& use) -> Value { return !Remainder(use, use(0)).IsTrue(); }},
      {"even", [](Use& use) -> Value { return !Remainder(use, int64_t{2}).IsTrue(); }},
      {"false",
       [](Use& use) -> Value { return use.subject.Is(Kind::kBool) && !use.subject.IsTrue(); }},
      {"float", IsOneOf<Kind::kFloat>},
      {"integer", IsOneOf<Kind::kInteger, Kind::kLongInteger>},
      {"iterable", IsOneOf<Kind::kUndefined, Kind::kString, Kind::kList, Kind::kDict>},
      {"mapping", IsOneOf<Kind::kDict>},
      {"none", IsOneOf<Kind::kNone>},
      {"number", IsOneOf<Kind::kBool, Kind::kInteger, Kind::kFloat, Kind::kLongInteger>},
      {"odd", [](Use& use) { return Remainder(use, int64_t{2}); }},
      {"sameas",
       [](Use& use) -> Value {
         return use.subject.kind() == use(0).kind() &&
                Operate("==", use.subject, use(0), use.budget).IsTrue();
       }},
      {"sequence", IsOneOf<Kind::kUndefined, Kind::kString, Kind::kList, Kind::kDict>},
      {"string", IsOneOf<Kind::kString>},
      {"true",
       [](Use& use) -> Value { return use.subject.Is(Kind::kBool) && use.subject.IsTrue(); }},
      {"undefined", IsOneOf<Kind::kUndefined>},
  };
  Use use{subject, arguments, budget};
  if (const auto found = comparisons.find(name); found != comparisons.end()) {
    return Operate(found->second, subject, use(0), budget).IsTrue();
  }
  return RunBuiltin(tests, "test", name, use).IsTrue();
}

Value CallMethod(std::string_view name, const Value& subject, const Arguments& arguments,
                 Budget& budget) {
  static const Builtins of_strings = {
      {"capitalize", Recase<Casing::kCapital>},
      {"endswith", HasEnd<false>},
      {"find", FindPart},
      {"join", [](Use& use) -> Value { return Join(Items(use(0), use.budget), use.AsText()); }},
      {"lower", Recase<Casing::kLower>},
      {"lstrip", StripEnds<true, false>},
      {"replace", Replace},
      {"rstrip", StripEnds<false, true>},
      {"split",
       [](Use& use) -> Value { return SplitSubject(use, use(0, "sep"), use(1, "maxsplit")); }},
      {"startswith", HasEnd<true>},
      {"strip", StripEnds<true, true>},
      {"title", Recase<Casing::kTitle>},
      {"upper", Recase<Casing::kUpper>},
  };
  static const Builtins of_dicts = {
      {"get",
       [](Use& use) {
         const Value* found = use.subject.dict().Find(use(0));
         return found != nullptr ? *found : use(1, "", nullptr);
       }},
      {"items", [](Use& use) -> Value { return Pairs(use.subject); }},
      {"keys", [](Use& use) -> Value { return use.AsItems(); }},
      {"values",
       [](Use& use) -> Value {
         List values;
         for (const Dict::Member& member : use.subject.dict()) values.push_back(member.second);
         return values;
       }},
  };
  static const Builtins of_others;
  if (budget.SpendOn(subject).IsAbsent()) {
    Fail(Code::kInvalidArgument, "a value that is ", subject.KindName(), " has no '", name, "'");
  }
  const Builtins& methods = subject.Is(Kind::kString) ? of_strings
                            : subject.Is(Kind::kDict) ? of_dicts
                                                      : of_others;
  return RunBuiltin(methods, "method", name, {subject, arguments, budget});
}

Value CallFunction(std::string_view name, const Arguments& arguments, Budget& budget) {
  static const Builtins functions = {
      {"dict", MakeDict},
      {"namespace", MakeDict},
      {"raise_exception",
       [](Use& use) -> Value {
         Fail(Code::kInvalidArgument, Printable(ToText(use(0, "message")).bytes().substr(0, 1000)));
       }},
      {"range", Range},
      {"strftime_now", FormatNow},
  };
  return RunBuiltin(functions, "function", name, {Value(), arguments, budget});
}

}  // namespace mx::chat
