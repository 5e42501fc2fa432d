#include <ranges>

#include <boost/json/value.hpp>

#include "checkpoint/gguf.h"

namespace mx {
namespace {

template <class Number>
void PutNumber(Number value, std::string& out) {
  out.append(reinterpret_cast<const char*>(&value), sizeof value);
}

void PutString(std::string_view text, std::string& out) {
  PutNumber<uint64_t>(text.size(), out);
  out += text;
}

void PutType(GgufValue type, std::string& out) { PutNumber(static_cast<uint32_t>(type), out); }

GgufValue ScalarTypeOf(const JsonValue& value) {
  if (value.is_string()) return GgufValue::kString;
  if (value.is_bool()) return GgufValue::kBool;
  if (value.is_double()) return GgufValue::kF32;
  if (value.is_uint64()) return value.get_uint64() > UINT32_MAX ? GgufValue::kU64 : GgufValue::kU32;
  return GgufValue::kI32;
}

void PutScalar(GgufValue type, const JsonValue& value, std::string& out) {
  if (type == GgufValue::kString) PutString(value.as_string(), out);
  if (type == GgufValue::kBool) PutNumber(value.as_bool(), out);
  if (type == GgufValue::kF32) PutNumber(value.to_number<float>(), out);
  if (type == GgufValue::kU64) PutNumber(value.as_uint64(), out);
  if (type == GgufValue::kU32) PutNumber(static_cast<uint32_t>(value.as_uint64()), out);
  if (type == GgufValue::kI32) PutNumber(static_cast<int32_t>(value.as_int64()), out);
}

void PutValue(const JsonValue& value, std::string& out) {
  if (value.is_primitive()) {
    PutType(ScalarTypeOf(value), out);
    return PutScalar(ScalarTypeOf(value), value, out);
  }
  PutType(GgufValue::kArray, out);
  if (value.is_object()) {
    PutType(GgufValue::kU8, out);
    return PutString(value.at("bytes").as_string(), out);
  }
  const JsonArray& items = value.get_array();
  const GgufValue type = items.empty() ? GgufValue::kString : ScalarTypeOf(items[0]);
  PutType(type, out);
  PutNumber<uint64_t>(items.size(), out);
  for (const JsonValue& item : items) PutScalar(type, item, out);
}

}  // namespace

std::string GgufHeader(const JsonObject& metadata, std::span<const GgufTensor> tensors) {
  constexpr uint32_t kVersion = 3;
  std::string out(kGgufMagic);
  PutNumber(kVersion, out);
  PutNumber<uint64_t>(tensors.size(), out);
  PutNumber<uint64_t>(metadata.size(), out);
  for (const auto& entry : metadata) {
    PutString(entry.key(), out);
    PutValue(entry.value(), out);
  }
  int64_t offset = 0;
  for (const GgufTensor& tensor : tensors) {
    PutString(tensor.name, out);
    PutNumber(static_cast<uint32_t>(tensor.shape.size()), out);
    for (const int64_t extent : std::views::reverse(tensor.shape)) PutNumber(extent, out);
    PutNumber<int32_t>(InfoOf(tensor.type).gguf_id, out);
    PutNumber(offset, out);
    offset += RoundUp(tensor.bytes(), kGgufAlignment);
  }
  out.resize(RoundUp(std::ssize(out), kGgufAlignment));
  return out;
}

}  // namespace mx
