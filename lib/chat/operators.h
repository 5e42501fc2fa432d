// What a template's operators do, which is what Python's do.
#pragma once

#include <cstdint>
#include <string_view>

#include "chat/value.h"

namespace mx::chat {

constexpr int64_t kMaxSteps = 20'000'000;

// Bounds the time and the memory that one rendering takes.
class Budget {
 public:
  void Spend(int64_t steps);
  void SpendBytes(int64_t bytes) { Spend(bytes / 8); }
  // For making or reading the value itself, without what its items hold.
  Value SpendOn(Value value);

 private:
  int64_t spent_ = 0;
};

bool Less(const Value& left, const Value& right);
// Every binary operator but `and` and `or`.
Value Operate(std::string_view operation, const Value& left, const Value& right, Budget& budget);

// What a loop over the value goes through.
List Items(const Value& value, Budget& budget);
// Undefined if there is no such item.
Value Subscript(const Value& value, const Value& key, Budget& budget);
Value Slice(const Value& value, const Value& start, const Value& stop, const Value& step);

}  // namespace mx::chat
