#include "chat/budget.h"

#include "base/error.h"

namespace mx::chat {

void Budget::Spend(int64_t steps) {
  spent_ += steps;
  if (spent_ <= max_steps_) return;
  Fail(Code::kInvalidArgument, "it passes the limit of {} steps", max_steps_);
}

Value Budget::SpendOn(Value value) {
  if (value.Is(Value::Kind::kString)) SpendBytes(std::ssize(value.bytes()));
  if (value.Is(Value::Kind::kList)) SpendBytes(kItemBytes * std::ssize(value.list()));
  if (value.Is(Value::Kind::kDict)) SpendBytes(2 * kItemBytes * std::ssize(value.dict()));
  return value;
}

}  // namespace mx::chat
