// The GGUF container. Its metadata is held as one JSON object: 32-bit unsigned, 32-bit signed and
// F32 values are JSON's three kinds of number, and a list of bytes is an object whose one
// member, "bytes", holds them as a string.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "base/file.h"
#include "base/json.h"
#include "checkpoint/tensor.h"

namespace mx {

enum class GgufValue : uint8_t {
  kU8,
  kI8,
  kU16,
  kI16,
  kU32,
  kI32,
  kF32,
  kBool,
  kString,
  kArray,
  kU64,
  kI64,
  kF64
};

constexpr std::string_view kGgufMagic = "GGUF";
constexpr int64_t kGgufAlignment = 32;

struct Gguf {
  Json metadata;
  TensorIndex tensors;
};

// Reads one file's header, and checks that its tensors lie within it.
Gguf ReadGguf(const std::shared_ptr<const File>& file);
// Given any part of a split file, reads them all. Their names must follow the convention.
Gguf ReadGgufParts(const std::shared_ptr<const File>& file);

struct GgufTensor {
  std::string name;
  DType type;
  Shape shape;

  int64_t bytes() const { return StoredBytes(type, CountValues(shape)); }
};

// The tensors' bytes follow in the same order, each padded to kGgufAlignment.
std::string GgufHeader(const JsonObject& metadata, std::span<const GgufTensor> tensors);

}  // namespace mx
