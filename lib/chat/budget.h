#pragma once

#include <cstdint>

#include "chat/value.h"

namespace mx::chat {

constexpr int64_t kMaxSteps = 20'000'000;

// Bounds the time and the memory that one rendering takes. A step is about what it costs to
// evaluate one name, or to copy and keep 8 bytes of text.
class Budget {
 public:
  explicit Budget(int64_t max_steps) : max_steps_(max_steps) {}

  void Spend(int64_t steps);
  void SpendBytes(int64_t bytes) { Spend(bytes / 8); }
  // For text that is decoded or encoded a character at a time.
  void SpendCharacters(int64_t bytes) { Spend(bytes / 2); }
  // For making strings, apart from their bytes.
  void SpendStrings(int64_t count) { Spend(8 * count); }
  // For making or reading the value itself, without what its items hold.
  Value SpendOn(Value value);

 private:
  int64_t max_steps_;
  int64_t spent_ = 0;
};

}  // namespace mx::chat
