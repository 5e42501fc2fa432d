#include "chat/builtins.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <ctime>
#include <iomanip>
#include <optional>
#include <ranges>
#include <sstream>

#include "base/error.h"
#include "chat/strings.h"
#include "chat/value_text.h"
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
  Text AsText(const Value& value) const { return AsString(value, budget).text(); }
  Text AsText() const { return AsText(subject); }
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
    Fail(Code::kUnsupported, "mx does not support the {} '{}'", noun, name.substr(0, 80));
  }
  use.budget.Spend(2 + std::ssize(use.arguments.listed));
  for (const Value& argument : use.arguments.listed) use.budget.SpendOn(argument);
  for (const auto& argument : use.arguments.named) use.budget.SpendOn(argument.second);
  const Value result = found->second(use);
  if (use.names_read < use.arguments.named.size()) {
    Fail(Code::kUnsupported, "mx does not support the {} '{}' with {}", noun, name,
         JoinNames(use.arguments.named, [](const auto& named) { return named.first.bytes(); }));
  }
  return use.budget.SpendOn(result);
}

List SplitText(const Text& text, const Value& separator, int64_t limit, Budget& budget) {
  if (separator.IsAbsent()) budget.SpendCharacters(std::ssize(text));
  List parts = Split(text, separator, limit);
  budget.SpendStrings(std::ssize(parts));
  return parts;
}

Value JoinItems(Use& use, List items, const Value& separator) {
  for (Value& item : items) item = AsString(item, use.budget);
  return Join(items, use.AsText(separator));
}

// Follows a path such as "function.name".
Value Follow(Value value, const Value& path, Budget& budget) {
  if (path.IsAbsent()) return value;
  if (path.IsWhole()) return Subscript(value, path, budget);
  for (const Value& key : SplitText(path.text(), ".", -1, budget)) {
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
  const List items = use.subject.IsAbsent() ? List() : use.AsItems();
  for (const Value& item : items) {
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
  const Arguments rest = use.ArgumentsFrom(1);
  for (Value& item : items) {
    if (by_filter) item = ApplyFilter(use(0).bytes(), item, rest, use.budget);
    if (item.Is(Kind::kUndefined)) item = absent;
  }
  return items;
}

Value InCase(const Text& text, Casing casing, Budget& budget) {
  budget.SpendStrings(1);
  budget.Spend(std::ssize(text));
  return ChangeCase(text, casing);
}

// Pays for comparing it with as many others as a sort of `count` items does.
Value SortKey(const Value& value, bool case_sensitive, size_t count, Budget& budget) {
  budget.SpendBytes(value.weight() * static_cast<int>(std::bit_width(count)));
  const bool folds = value.Is(Kind::kString) && !case_sensitive;
  return folds ? InCase(value.text(), Casing::kLower, budget) : value;
}

List Sorted(Use& use, const List& items, const Value& path, bool case_sensitive, bool reverse) {
  std::vector<Dict::Member> keyed;
  for (const Value& item : items) {
    const Value key = Follow(item, path, use.budget);
    keyed.emplace_back(SortKey(key, case_sensitive, items.size(), use.budget), item);
  }
  std::ranges::stable_sort(keyed, [&](const auto& one, const auto& other) {
    return reverse ? Less(other.first, one.first) : Less(one.first, other.first);
  });
  List sorted;
  for (const Dict::Member& entry : keyed) sorted.push_back(entry.second);
  return sorted;
}

Value Unique(Use& use) {
  Dict seen;
  List kept;
  for (const Value& item : use.AsItems()) {
    seen.Set(SortKey(item, false, seen.size() + 1, use.budget), {});
    if (seen.size() > kept.size()) kept.push_back(item);
  }
  return kept;
}

List Pairs(Use& use) {
  List pairs;
  if (use.subject.Is(Kind::kUndefined)) return pairs;
  for (const auto& [key, value] : use.subject.dict()) {
    pairs.push_back(use.budget.SpendOn(List{key, value}));
  }
  return pairs;
}

Value FirstOf(const List& items) { return items.empty() ? Value() : items.front(); }

template <int64_t kIndex>
Value ItemAt(Use& use) {
  return Subscript(use.subject.Is(Kind::kString) ? use.subject : use.AsItems(), kIndex, use.budget);
}

Value Length(Use& use) {
  if (use.subject.Is(Kind::kString)) return CountCharacters(use.subject.bytes());
  if (use.subject.Is(Kind::kList)) return int64_t{std::ssize(use.subject.list())};
  return int64_t{std::ssize(use.AsItems())};
}

Value Stringify(Use& use) { return AsString(use.subject, use.budget); }

Value Default(Use& use) {
  const Value other = use(0, "default_value", "");
  const bool when_false = use(1, "boolean").IsTrue();
  const bool keeps = when_false ? use.subject.IsTrue() : !use.subject.Is(Kind::kUndefined);
  return keeps ? use.subject : other;
}

template <class Number>
std::optional<Number> ReadNumber(Use& use) {
  if (!use.subject.Is(Kind::kString)) return std::nullopt;
  use.budget.SpendCharacters(use.subject.weight());
  const std::string_view text = TrimWhitespace(use.subject.bytes(), true, true);
  Number number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const bool read = error == std::errc() && end == text.data() + text.size();
  return read && std::isfinite(static_cast<double>(number)) ? std::optional(number) : std::nullopt;
}

std::optional<double> AsFloat(Use& use) {
  return use.subject.IsNumber() ? use.subject.number() : ReadNumber<double>(use);
}

Value ToInteger(Use& use) {
  Value absent = use(0, "default", int64_t{0});
  if (use.subject.IsWhole()) return use.subject.integer();
  if (const auto whole = ReadNumber<int64_t>(use)) return *whole;
  const std::optional<double> number = AsFloat(use);
  return number && std::abs(*number) < 0x1p63 ? static_cast<int64_t>(*number) : absent;
}

Value ToFloat(Use& use) {
  Value absent = use(0, "default", 0.0);
  const std::optional<double> number = AsFloat(use);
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
  const List lines = SplitText(use.subject.text(), "\n", -1, use.budget);
  for (const auto& [i, line] : std::views::enumerate(lines)) {
    if (i > 0) text.Append("\n");
    if (i == 0 ? first : blank || line.IsTrue()) text.Append(margin);
    text.Append(line.text());
  }
  return text;
}

Value ToJson(Use& use) {
  JsonStyle style;
  style.ascii = use(0, "ensure_ascii").IsTrue();
  // What is copied into a style loses its origin, so it must be unable to spell a token.
  const auto punctuation = [&](const Text& text) {
    use.budget.SpendCharacters(std::ssize(text));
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
  Value json = WriteJson(use.subject, style);
  use.budget.SpendCharacters(use.subject.weight() * (style.sort_keys ? 2 : 1) / 2 +
                             json.weight() / 4);
  return json;
}

List SplitSubject(Use& use, const Value& separator, const Value& limit) {
  return SplitText(use.AsText(), separator, limit.IsAbsent() ? -1 : limit.integer(), use.budget);
}

Value Replace(Use& use) {
  return JoinItems(use, SplitSubject(use, AsString(use(0, "old"), use.budget), use(2, "count")),
                   use(1, "new"));
}

template <bool kLeft, bool kRight>
Value StripEnds(Use& use) {
  const Value whole = AsString(use.subject, use.budget);
  const Value characters = use(0, "chars");
  Value rest = Strip(whole.text(), characters, kLeft, kRight);
  use.budget.SpendCharacters(whole.weight() - rest.weight() + characters.weight());
  return rest;
}

template <Casing kCasing>
Value Recase(Use& use) {
  return InCase(use.AsText(), kCasing, use.budget);
}

template <bool kAtStart>
Value HasEnd(Use& use) {
  const std::string& text = use.subject.bytes();
  const Value wanted = use(0);
  use.budget.SpendBytes(wanted.weight());
  const auto matches = [&](const Value& end) {
    return kAtStart ? text.starts_with(end.bytes()) : text.ends_with(end.bytes());
  };
  return wanted.Is(Kind::kList) ? std::ranges::any_of(wanted.list(), matches) : matches(wanted);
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
  const int64_t stop = use(has_start ? 1 : 0).integer();
  const int64_t step = use(2, "", int64_t{1}).integer();
  List numbers;
  for (int64_t at = has_start ? use(0).integer() : 0; step < 0 ? at > stop : at < stop;) {
    if (std::ssize(numbers) == kMaxRange) {
      Fail(Code::kInvalidArgument, "a range is longer than the limit of {}", kMaxRange);
    }
    numbers.emplace_back(at);
    if (__builtin_add_overflow(at, step, &at)) break;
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
  use.budget.Spend(100 + 2 * std::ssize(format));
  std::ostringstream date;
  date.exceptions(std::ios::badbit);  // or running out of memory would cut the text short
  date.imbue(std::locale::classic());
  date << std::put_time(&local, format.bytes().c_str());
  return Text(std::move(date).str(), format.OriginOf(0, format.size()));
}

}  // namespace

Value ApplyFilter(std::string_view name, const Value& subject, const Arguments& arguments,
                  Budget& budget) {
  static const auto& filters = *new Builtins{
      {"capitalize", Recase<Casing::kCapital>},
      {"count", Length},
      {"d", Default},
      {"default", Default},
      {"dictsort",
       [](Use& use) -> Value {
         return Sorted(use, Pairs(use), int64_t{0}, use(0, "case_sensitive").IsTrue(),
                       use(2, "reverse").IsTrue());
       }},
      {"first", ItemAt<0>},
      {"float", ToFloat},
      {"indent", Indent},
      {"int", ToInteger},
      {"items", [](Use& use) -> Value { return Pairs(use); }},
      {"join",
       [](Use& use) { return JoinItems(use, Column(use, use(1, "attribute")), use(0, "d")); }},
      {"last", ItemAt<-1>},
      {"length", Length},
      {"list", [](Use& use) -> Value { return use.AsItems(); }},
      {"lower", Recase<Casing::kLower>},
      {"map", Map},
      {"max", [](Use& use) { return FirstOf(Sorted(use, use.AsItems(), {}, false, true)); }},
      {"min", [](Use& use) { return FirstOf(Sorted(use, use.AsItems(), {}, false, false)); }},
      {"reject", Select<false, false>},
      {"rejectattr", Select<true, false>},
      {"replace", Replace},
      {"reverse", [](Use& use) { return Slice(use.subject, {}, {}, int64_t{-1}, use.budget); }},
      {"safe", Stringify},
      {"select", Select<false, true>},
      {"selectattr", Select<true, true>},
      {"sort",
       [](Use& use) -> Value {
         return Sorted(use, use.AsItems(), use(2, "attribute"), use(1, "case_sensitive").IsTrue(),
                       use(0, "reverse").IsTrue());
       }},
      {"string", Stringify},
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
  static const auto& comparisons = *new std::map<std::string_view, std::string_view>{
      {"==", "=="}, {"eq", "=="}, {"equalto", "=="}, {"!=", "!="}, {"ne", "!="},
      {"<", "<"},   {"lt", "<"},  {"<=", "<="},      {"le", "<="}, {">", ">"},
      {"gt", ">"},  {">=", ">="}, {"ge", ">="},      {"in", "in"}};
  static const auto& tests = *new Builtins{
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
  static const auto& of_strings = *new Builtins{
      {"capitalize", Recase<Casing::kCapital>},
      {"endswith", HasEnd<false>},
      {"find", FindPart},
      {"join", [](Use& use) { return JoinItems(use, Items(use(0), use.budget), use.subject); }},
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
  static const auto& of_dicts = *new Builtins{
      {"get",
       [](Use& use) {
         const Value* found = use.subject.dict().Find(use(0));
         return found != nullptr ? *found : use(1, "", nullptr);
       }},
      {"items", [](Use& use) -> Value { return Pairs(use); }},
      {"keys", [](Use& use) -> Value { return use.AsItems(); }},
      {"values",
       [](Use& use) -> Value {
         List values;
         for (const Dict::Member& member : use.subject.dict()) values.push_back(member.second);
         return values;
       }},
  };
  static const auto& of_others = *new Builtins;
  if (budget.SpendOn(subject).IsAbsent()) {
    Fail(Code::kInvalidArgument, "a value that is {} has no '{}'", subject.KindName(), name);
  }
  const Builtins& methods = subject.Is(Kind::kString) ? of_strings
                            : subject.Is(Kind::kDict) ? of_dicts
                                                      : of_others;
  return RunBuiltin(methods, "method", name, {subject, arguments, budget});
}

Value CallFunction(std::string_view name, const Arguments& arguments, Budget& budget) {
  static const auto& functions = *new Builtins{
      {"dict", MakeDict},
      {"namespace", MakeDict},
      {"raise_exception",
       [](Use& use) -> Value {
         Fail(Code::kInvalidArgument, "{}",
              Printable(ToText(use(0, "message")).bytes().substr(0, 1000)));
       }},
      {"range", Range},
      {"strftime_now", FormatNow},
  };
  return RunBuiltin(functions, "function", name, {Value(), arguments, budget});
}

}  // namespace mx::chat
