// Reading and writing, as expert maps and profiles both do it.
#pragma once

#include "api/edge.h"
#include "base/file.h"
#include "proto/stored.h"

namespace mx::api {

inline std::string_view Bytes(const void* data, int64_t size) {
  const std::span<const char> bytes = Array(static_cast<const char*>(data), size, "data");
  return {bytes.data(), bytes.size()};
}

template <class Message>
void SerializeInto(const Message& message, int32_t format, mx_buffer** bytes) {
  mx_buffer*& out = Require(bytes, "bytes");
  out = NewBuffer(Serialize(message, CheckedEnum(format, Encoding::kJson, "format")));
}

template <class Message>
void WriteTo(const Message& message, const char* path) {
  const std::string_view name = Name(path, "path");
  WriteFileAtomically(
      name, Serialize(message, name.ends_with(".json") ? Encoding::kJson : Encoding::kBinary));
}

}  // namespace mx::api
