#include "moe/capacity.h"

#include <algorithm>
#include <cmath>

namespace mx {
namespace {

int64_t Places(const Capacity& capacity, int64_t choices, int64_t experts) {
  if (capacity.tokens) return *capacity.tokens;
  // So that 1.1 x 10, which is a hair over 11 in binary, gives 11.
  constexpr double kShaveRounding = 1 - 1e-12;
  const double share = static_cast<double>(choices) / static_cast<double>(experts);
  return static_cast<int64_t>(std::ceil(capacity.factor * share * kShaveRounding));
}

}  // namespace

void DropOverflow(const Capacity& capacity, std::span<Choice> choices, int64_t choices_per_row,
                  std::span<int32_t> served) {
  const int64_t places = Places(capacity, std::ssize(choices), std::ssize(served));
  std::ranges::fill(served, 0);
  for (int64_t rank = 0; rank < choices_per_row; ++rank) {
    for (int64_t i = rank; i < std::ssize(choices); i += choices_per_row) {
      Choice& choice = choices[i];
      // A row that has failed takes no place, and must keep its NaN.
      if (std::isnan(choice.weight) || served[choice.expert]++ < places) continue;
      choice.weight = 0;
      choice.slot = Choice::kDropped;
    }
  }
}

}  // namespace mx
