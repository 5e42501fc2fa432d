#include "proto/wire.h"

#include <cstdint>

#include <google/protobuf/io/coded_stream.h>

namespace mx {

bool ForEachWireField(std::string_view message, FunctionRef<void(const WireField&)> visit) {
  // The low three bits of a tag. The two that open and close a group have no value after them.
  enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };
  const auto size = static_cast<int>(message.size());
  google::protobuf::io::CodedInputStream in(reinterpret_cast<const uint8_t*>(message.data()), size);
  for (int start = 0; start < size; start = in.CurrentPosition()) {
    const uint32_t tag = in.ReadTag();
    const uint32_t type = tag & 7;
    uint64_t value = 0;
    int length = type == kFixed64 ? 8 : type == kFixed32 ? 4 : 0;
    if (tag == 0 || (type == kVarint && !in.ReadVarint64(&value)) ||
        (type == kDelimited && !in.ReadVarintSizeAsInt(&length)) || !in.Skip(length))
      return false;
    const std::string_view bytes = message.substr(start, in.CurrentPosition() - start);
    visit({static_cast<int>(tag >> 3), bytes,
           type == kDelimited ? std::optional(bytes.substr(bytes.size() - length)) : std::nullopt});
  }
  return true;
}

bool MergeFields(std::string_view bytes, google::protobuf::MessageLite& message,
                 FunctionRef<std::optional<bool>(int, std::string_view)> take) {
  bool sound = true;
  // What is left to protobuf goes to it in runs.
  auto run = bytes.begin();
  const auto merge_up_to = [&](auto end) {
    return run == end || message.MergeFromString(std::string_view(run, end));
  };
  const bool whole = ForEachWireField(bytes, [&](const WireField& field) {
    if (!sound || !field.payload) return;
    if (const std::optional<bool> taken = take(field.number, *field.payload)) {
      sound = *taken && merge_up_to(field.bytes.begin());
      run = field.bytes.end();
    }
  });
  return whole && sound && merge_up_to(bytes.end());
}

}  // namespace mx
