// What a template's operators do, which is what Python's do.
#pragma once

#include <cstdint>
#include <string_view>

#include "chat/budget.h"
#include "chat/value.h"

namespace mx::chat {

bool Less(const Value& left, const Value& right);
// Every binary operator but `and` and `or`.
Value Operate(std::string_view operation, const Value& left, const Value& right, Budget& budget);

// What a loop over the value goes through.
List Items(const Value& value, Budget& budget);
// Undefined if there is no such item.
Value Subscript(const Value& value, const Value& key, Budget& budget);
Value Slice(const Value& value, const Value& start, const Value& stop, const Value& step,
            Budget& budget);
// ToText, as a string, which is not copied if it is one already.
Value AsString(const Value& value, Budget& budget);

}  // namespace mx::chat
