// Reading a serialised message field by field.
#pragma once

#include <optional>
#include <string_view>

#include <google/protobuf/message_lite.h>

#include "base/function_ref.h"

namespace mx {

struct WireField {
  int number;
  // The whole field, with its tag.
  std::string_view bytes;
  // Of a string, a message or a packed list.
  std::optional<std::string_view> payload;
};

// Builds nothing. Stops and returns false at bytes that are not a whole field.
bool ForEachWireField(std::string_view message, FunctionRef<void(const WireField&)> visit);

// Parses `bytes` into `message`, and returns whether they were well formed. Each field with a
// payload is first offered to `take`, which returns nothing to leave it to protobuf, or else
// whether it was well formed. It must take the items of lists; see proto/lists.h.
bool MergeFields(std::string_view bytes, google::protobuf::MessageLite& message,
                 FunctionRef<std::optional<bool>(int number, std::string_view payload)> take);

}  // namespace mx
