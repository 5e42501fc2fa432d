#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace mx {

// Which of a model's layers have experts. Users name a layer by its number in the model; within
// moe/, a `layer` is an index into this list.
struct SparseLayers {
  std::vector<int32_t> numbers;
  // Dense ones included.
  int64_t model_layers = 0;

  int64_t size() const { return std::ssize(numbers); }
  // Of the first sparse layer from this number on.
  int64_t IndexFrom(int64_t number) const {
    return std::ranges::lower_bound(numbers, number) - numbers.begin();
  }
  bool Has(int64_t number) const { return std::ranges::binary_search(numbers, number); }
};

}  // namespace mx
