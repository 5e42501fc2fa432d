#include <ranges>

#include <nlohmann/json.hpp>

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

GgufValue ScalarTypeOf(const nlohmann::json& value) {
  if (value.is_string()) return GgufValue::kString;
  if (value.is_boolean()) return GgufValue::kBool;
  if (value.is_number_float()) return GgufValue::kF32;
  if (value.is_number_unsigned())
    return value.get<uint64_t>() > UINT32_MAX ? GgufValue::kU64 : GgufValue::kU32;
  return GgufValue::kI32;
}

void PutScalar(GgufValue type, const nlohmann::json& value, std::string& out) {
  if (type == GgufValue::kString) PutString(value.get_ref<const std::string&>(), out);
  if (type == GgufValue::kBool) PutNumber(value.get<bool>(), out);
  if (type == GgufValue::kF32) PutNumber(value.get<float>(), out);
  if (type == GgufValue::kU64) PutNumber(value.get<uint64_t>(), out);
  if (type == GgufValue::kU32) PutNumber(value.get<uint32_t>(), out);
  if (type == GgufValue::kI32) PutNumber(value.get<int32_t>(), out);
}

void PutValue(const nlohmann::json& value, std::string& out) {
  if (!value.is_array() && !value.is_binary()) {
    PutType(ScalarTypeOf(value), out);
    return PutScalar(ScalarTypeOf(value), value, out);
  }
  PutType(GgufValue::kArray, out);
  if (value.is_binary()) {
    PutType(GgufValue::kU8, out);
    return PutString(std::string(value.get_binary().begin(), value.get_binary().end()), out);
  }
  const GgufValue type = value.empty() ? GgufValue::kString : ScalarTypeOf(value[0]);
  PutType(type, out);
  PutNumber<uint64_t>(value.size(), out);
  for (const nlohmann::json& item : value) PutScalar(type, item, out);
}

}  // namespace

std::string GgufHeader(const nlohmann::json& metadata, std::span<const GgufTensor> tensors) {
  constexpr uint32_t kVersion = 3;
  std::string out(kGgufMagic);
  PutNumber(kVersion, out);
  PutNumber<uint64_t>(tensors.size(), out);
  PutNumber<uint64_t>(metadata.size(), out);
  for (const auto& entry : metadata.items()) {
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
