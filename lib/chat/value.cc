#include "chat/value.h"

#include <algorithm>

#include "base/error.h"

namespace mx::chat {
namespace {

using Kind = Value::Kind;

constexpr int64_t kItemWeight = 2;
constexpr std::string_view kKindNames[] = {
    "undefined", "null",      "a boolean",          "a whole number", "a number",  "a string",
    "a list",    "an object", "a very long number", "a namespace",    "a function"};

void CheckBytes(size_t bytes) {
  if (bytes <= kMaxValueBytes) return;
  Fail(Code::kInvalidArgument, "a text or list grows past the limit of ", kMaxValueBytes, " bytes");
}

// No string is filed under a number's name, which is not UTF-8.
std::string NumberKey(const Value& key) { return "\xFF" + std::to_string(key.integer()); }

}  // namespace

Origin Text::OriginOf(size_t begin, size_t length) const {
  char origin = 0;
  for (const char each : std::string_view(origins_).substr(begin, length)) {
    origin = std::max(origin, each);
  }
  return static_cast<Origin>(origin);
}

Text Text::Part(size_t begin, size_t length) const {
  Text part;
  part.Append(*this, begin, length);
  return part;
}

Text& Text::Append(std::string_view bytes, Origin origin) {
  CheckBytes(size() + bytes.size());
  bytes_.append(bytes);
  origins_.append(bytes.size(), static_cast<char>(origin));
  return *this;
}

Text& Text::Append(const Text& other, size_t begin, size_t length) {
  CheckBytes(size() + std::min(length, other.size() - begin));
  bytes_.append(other.bytes_, begin, length);
  origins_.append(other.origins_, begin, length);
  return *this;
}

template <class Content>
struct Value::Measured {
  void Count(const Value& part) {
    depth = std::max(depth, part.depth() + 1);
    weight += part.weight();
    CheckBytes(weight);
    if (depth <= kMaxValueDepth) return;
    Fail(Code::kInvalidArgument, "a value nests deeper than the limit of ", kMaxValueDepth);
  }

  Content content;
  int depth = 1;
  int64_t weight = kItemWeight;
};

Value::Value(Text text) : data_(std::make_shared<const Text>(std::move(text))) {}

Value::Value(List items) {
  auto list = std::make_shared<Measured<List>>();
  for (const Value& item : items) list->Count(item);
  list->content = std::move(items);
  data_ = std::shared_ptr<const Measured<List>>(std::move(list));
}

Value::Value(Dict members) {
  auto dict = std::make_shared<Measured<Dict>>();
  for (const auto& [key, value] : members) {
    dict->Count(key);
    dict->Count(value);
  }
  dict->content = std::move(members);
  data_ = std::shared_ptr<const Measured<Dict>>(std::move(dict));
}

template <class Wanted>
const Wanted& Value::Get(Kind wanted) const {
  if (const Wanted* found = std::get_if<Wanted>(&data_)) return *found;
  Fail(Code::kInvalidArgument, "a value must be ", kKindNames[static_cast<int>(wanted)],
       ", but is ", KindName());
}

std::string_view Value::KindName() const { return kKindNames[data_.index()]; }

int64_t Value::integer() const {
  return Is(Kind::kBool) ? Get<bool>(Kind::kBool) : Get<int64_t>(Kind::kInteger);
}
double Value::number() const {
  return IsWhole() ? static_cast<double>(integer()) : Get<double>(Kind::kFloat);
}
const Text& Value::text() const { return *Get<std::shared_ptr<const Text>>(Kind::kString); }
const List& Value::list() const {
  return Get<std::shared_ptr<const Measured<List>>>(Kind::kList)->content;
}
const Dict& Value::dict() const {
  return Get<std::shared_ptr<const Measured<Dict>>>(Kind::kDict)->content;
}
Dict& Value::variables() const { return *Get<Dict*>(Kind::kNamespace); }
const Value::Function& Value::function() const { return Get<Function>(Kind::kFunction); }
const std::string& Value::digits() const { return *Get<LongInteger>(Kind::kLongInteger).digits; }

bool Value::IsTrue() const {
  if (IsNumber()) return number() != 0;
  if (Is(Kind::kString)) return !bytes().empty();
  if (Is(Kind::kList)) return !list().empty();
  if (Is(Kind::kDict)) return dict().size() > 0;
  return !IsAbsent();
}

Value Value::operator[](std::string_view key) const {
  const Value* found = Is(Kind::kDict)        ? dict().FindName(key)
                       : Is(Kind::kNamespace) ? variables().FindName(key)
                                              : nullptr;
  return found != nullptr ? *found : Value();
}

int64_t Value::weight() const {
  if (Is(Kind::kList)) return std::get<std::shared_ptr<const Measured<List>>>(data_)->weight;
  if (Is(Kind::kDict)) return std::get<std::shared_ptr<const Measured<Dict>>>(data_)->weight;
  return kItemWeight + (Is(Kind::kString) ? std::ssize(bytes()) : 0);
}

int Value::depth() const {
  if (Is(Kind::kList)) return std::get<std::shared_ptr<const Measured<List>>>(data_)->depth;
  return Is(Kind::kDict) ? std::get<std::shared_ptr<const Measured<Dict>>>(data_)->depth : 0;
}

bool Equal(const Value& left, const Value& right) {
  if (left.IsWhole() && right.IsWhole()) return left.integer() == right.integer();
  if (left.IsNumber() && right.IsNumber()) return left.number() == right.number();
  if (left.kind() != right.kind()) return false;
  switch (left.kind()) {
    case Kind::kString:
      return left.bytes() == right.bytes();
    case Kind::kList:
      return std::ranges::equal(left.list(), right.list(), Equal);
    case Kind::kDict:
      return left.dict().size() == right.dict().size() && left.weight() == right.weight() &&
             std::ranges::all_of(left.dict(), [&](const Dict::Member& member) {
               const Value* other = right.dict().Find(member.first);
               return other != nullptr && Equal(member.second, *other);
             });
    case Kind::kLongInteger:
      return left.digits() == right.digits();
    case Kind::kNamespace:
      return &left.variables() == &right.variables();
    case Kind::kFunction:
      return left.function().name == right.function().name;
    default:
      return true;
  }
}

Dict::Dict(std::initializer_list<Member> members) {
  for (const auto& [key, value] : members) Set(key, value);
}

void Dict::Set(const Value& key, Value value) {
  const auto [place, added] =
      places_.try_emplace(key.IsWhole() ? NumberKey(key) : key.bytes(), members_.size());
  if (added) members_.emplace_back(key, Value());
  members_[place->second].second = std::move(value);
}

const Value* Dict::Find(const Value& key) const {
  if (key.IsWhole()) return FindName(NumberKey(key));
  return key.Is(Kind::kString) ? FindName(key.bytes()) : nullptr;
}

const Value* Dict::FindName(std::string_view name) const {
  const auto place = places_.find(name);
  return place == places_.end() ? nullptr : &members_[place->second].second;
}

}  // namespace mx::chat
