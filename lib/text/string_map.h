#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>

namespace mx {

struct StringHash : std::hash<std::string_view> {
  using is_transparent = void;
};

// Can be searched with a string_view.
template <class Value>
using StringMap = std::unordered_map<std::string, Value, StringHash, std::equal_to<>>;

}  // namespace mx
