#include "proto/wire.h"

#include <cstdint>

#include <google/protobuf/io/coded_stream.h>

namespace mx {

void ForEachWireField(std::string_view message, FunctionRef<void(const WireField&)> visit) {
  // The low three bits of a tag. The two that open and close a group have no value after them.
  enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };
  google::protobuf::io::CodedInputStream in(reinterpret_cast<const uint8_t*>(message.data()),
                                            static_cast<int>(message.size()));
  for (int start = 0; const uint32_t tag = in.ReadTag(); start = in.CurrentPosition()) {
    const uint32_t type = tag & 7;
    uint64_t value = 0;
    int length = 0;
    if (type == kVarint && !in.ReadVarint64(&value)) return;
    if (type == kDelimited && !in.ReadVarintSizeAsInt(&length)) return;
    const std::string_view payload = message.substr(in.CurrentPosition(), length);
    // The parser builds what there is of a message that is cut short, so that is visited too.
    if (!in.Skip(type == kFixed64 ? 8 : type == kFixed32 ? 4 : static_cast<int>(payload.size())))
      return;
    visit({static_cast<int>(tag >> 3), payload, in.CurrentPosition() - start});
  }
}

}  // namespace mx
