#pragma once

#include <string_view>

#include "base/function_ref.h"

namespace mx {

struct WireField {
  int number;
  // Empty unless the field is a string, a message or a packed list.
  std::string_view payload;
  // With its tag.
  int bytes;
};

// Goes through the fields of a serialised message without building it. It stops at bytes that are
// not well formed, which are left for the parser to refuse.
void ForEachWireField(std::string_view message, FunctionRef<void(const WireField&)> visit);

}  // namespace mx
