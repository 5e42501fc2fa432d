#include "chat/value.h"

#include <algorithm>

#include "base/error.h"

namespace mx::chat {
namespace {

using Kind = Value::Kind;

constexpr std::string_view kKindNames[] = {
    "undefined", "null",      "a boolean",          "a whole number", "a number",  "a string",
    "a list",    "an object", "a very long number", "a namespace",    "a function"};

}  // namespace

void CheckValueBytes(size_t bytes) {
  if (bytes <= kMaxValueBytes) return;
  Fail(Code::kInvalidArgument, "a text or list grows past the limit of {} bytes", kMaxValueBytes);
}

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
  CheckValueBytes(size() + bytes.size());
  bytes_.append(bytes);
  origins_.append(bytes.size(), static_cast<char>(origin));
  return *this;
}

Text& Text::Append(const Text& other, size_t begin, size_t length) {
  CheckValueBytes(size() + std::min(length, other.size() - begin));
  bytes_.append(other.bytes_, begin, length);
  origins_.append(other.origins_, begin, length);
  return *this;
}

template <class Content>
struct Value::Measured {
  void Count(const Value& part) {
    depth = std::max(depth, part.depth() + 1);
    weight += part.weight();
    CheckValueBytes(weight);
    if (depth <= kMaxValueDepth) return;
    Fail(Code::kInvalidArgument, "a value nests deeper than the limit of {}", kMaxValueDepth);
  }

  Content content;
  int depth = 1;
  int64_t weight = kItemBytes;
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
  Fail(Code::kInvalidArgument, "a value must be {}, but is {}",
       kKindNames[static_cast<int>(wanted)], KindName());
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
  return kItemBytes + (Is(Kind::kString) ? std::ssize(bytes()) : 0);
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
      return left.function().name.data() == right.function().name.data();
    default:
      return true;
  }
}

Dict::Dict(std::initializer_list<Member> members) {
  members_.reserve(members.size());
  for (const auto& [key, value] : members) Set(key, value);
}

Dict::Key Dict::KeyOf(const Value& key) {
  return key.IsWhole() ? Key(key.integer()) : Key(key.bytes());
}

size_t Dict::PlaceOf(Key key) const {
  if (places_.empty()) {
    const auto is_it = [&](const Member& member) { return KeyOf(member.first) == key; };
    return std::ranges::find_if(members_, is_it) - members_.begin();
  }
  const auto place = places_.find(key);
  return place == places_.end() ? size() : place->second;
}

void Dict::Set(const Value& key, Value value) {
  constexpr size_t kFewMembers = 12;
  const size_t place = PlaceOf(KeyOf(key));
  if (place == size()) members_.emplace_back(key, Value());
  members_[place].second = std::move(value);
  for (size_t i = places_.size(); size() > kFewMembers && i < size(); ++i) {
    places_.emplace(KeyOf(members_[i].first), i);
  }
}

const Value* Dict::FindKey(Key key) const {
  const size_t place = PlaceOf(key);
  return place < size() ? &members_[place].second : nullptr;
}

const Value* Dict::Find(const Value& key) const {
  return key.IsWhole() || key.Is(Kind::kString) ? FindKey(KeyOf(key)) : nullptr;
}

const Value* Dict::FindName(std::string_view name) const { return FindKey(name); }

}  // namespace mx::chat
