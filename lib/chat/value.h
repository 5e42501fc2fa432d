// The values of requests and templates. Text remembers who wrote each of its bytes.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace mx::chat {

constexpr int64_t kMaxValueBytes = 16 << 20;
constexpr int kMaxValueDepth = 64;
// What each value counts as, apart from its text.
constexpr int64_t kItemBytes = 16;

// Fails past kMaxValueBytes.
void CheckValueBytes(size_t bytes);

// In order of falling trust.
enum class Origin : char { kFormat, kModel, kUser };

class Text {
 public:
  Text() = default;
  explicit Text(std::string_view bytes, Origin origin = Origin::kFormat) { Append(bytes, origin); }

  const std::string& bytes() const { return bytes_; }
  size_t size() const { return bytes_.size(); }
  // The least trusted origin in a range.
  Origin OriginOf(size_t begin, size_t length = 1) const;
  Text Part(size_t begin, size_t length = std::string::npos) const;
  // For a view into bytes().
  Text Part(std::string_view view) const { return Part(view.data() - bytes_.data(), view.size()); }

  Text& Append(std::string_view bytes, Origin origin = Origin::kFormat);
  Text& Append(const Text& other, size_t begin = 0, size_t length = std::string::npos);

 private:
  std::string bytes_;
  std::string origins_;
};

class Dict;
class Value;
struct Node;
using List = std::vector<Value>;

// Immutable and cheap to copy. Its size and depth are bounded, so any walk over it is.
class Value {
 public:
  enum class Kind : uint8_t {
    kUndefined,
    kNone,
    kBool,
    kInteger,
    kFloat,
    kString,
    kList,
    kDict,
    kLongInteger,
    kNamespace,
    kFunction
  };
  // A whole number past 64 bits, which can only be written out again.
  struct LongInteger {
    std::shared_ptr<const std::string> digits;
  };
  // One of a template's macros, or else the built-in function of that name.
  struct Function {
    const Node* macro;
    std::string_view name;
  };

  Value() = default;
  Value(std::nullptr_t) : data_(nullptr) {}
  Value(bool truth) : data_(truth) {}
  Value(int64_t number) : data_(number) {}
  Value(double number) : data_(number) {}
  Value(const char* text) : Value(Text(text)) {}
  Value(Text text);
  Value(List items);
  Value(Dict members);
  Value(LongInteger number) : data_(std::move(number)) {}
  Value(Function function) : data_(function) {}
  // A namespace, which is mutable and belongs to the rendering that made it.
  explicit Value(Dict* members) : data_(members) {}

  Kind kind() const { return static_cast<Kind>(data_.index()); }
  bool Is(Kind wanted) const { return kind() == wanted; }
  bool IsAbsent() const { return kind() <= Kind::kNone; }
  bool IsWhole() const { return Is(Kind::kBool) || Is(Kind::kInteger); }
  bool IsNumber() const { return IsWhole() || Is(Kind::kFloat); }
  bool IsTrue() const;
  // "a string"
  std::string_view KindName() const;

  // These fail on a value of another kind.
  int64_t integer() const;
  double number() const;
  const Text& text() const;
  const std::string& bytes() const { return text().bytes(); }
  const List& list() const;
  const Dict& dict() const;
  Dict& variables() const;
  const Function& function() const;
  const std::string& digits() const;

  // Undefined unless this is a dict or namespace that has the key.
  Value operator[](std::string_view key) const;
  // Roughly its bytes, with all that it holds.
  int64_t weight() const;

 private:
  template <class Content>
  struct Measured;
  template <class Wanted>
  const Wanted& Get(Kind wanted) const;
  int depth() const;

  std::variant<std::monostate, std::nullptr_t, bool, int64_t, double, std::shared_ptr<const Text>,
               std::shared_ptr<const Measured<List>>, std::shared_ptr<const Measured<Dict>>,
               LongInteger, Dict*, Function>
      data_;
};

// As in Python: 1 equals 1.0, and the order of keys does not count.
bool Equal(const Value& left, const Value& right);

// Keeps the order of its keys, which are strings or whole numbers. A copy shares their text.
class Dict {
 public:
  using Member = std::pair<Value, Value>;

  Dict() = default;
  Dict(std::initializer_list<Member> members);

  void Set(const Value& key, Value value);
  const Value* Find(const Value& key) const;
  const Value* FindName(std::string_view name) const;

  size_t size() const { return members_.size(); }
  auto begin() const { return members_.begin(); }
  auto end() const { return members_.end(); }

 private:
  // The view is into a member's key.
  using Key = std::variant<int64_t, std::string_view>;

  static Key KeyOf(const Value& key);
  // size() if it is not there.
  size_t PlaceOf(Key key) const;
  const Value* FindKey(Key key) const;

  std::vector<Member> members_;
  // Empty while there are few enough members to go through.
  std::map<Key, size_t> places_;
};

}  // namespace mx::chat
