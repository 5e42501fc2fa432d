#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "schema/number_range.h"

namespace mx::schema {

// A value of the "format" keyword. Its strings are printable ASCII, and none fits two formats.
struct StringFormat {
  std::string_view name;
  int64_t min_length;
  int64_t max_length;
  Progress (*match)(std::u32string_view text);
};

std::span<const StringFormat> StringFormats();

}  // namespace mx::schema
