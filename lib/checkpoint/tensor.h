#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/arithmetic.h"
#include "base/file.h"
#include "checkpoint/dtype.h"

namespace mx {

// The type that safetensors or GGUF calls `name`, if mx reads it.
std::optional<DType> FindDType(std::string_view name);

using Shape = std::vector<int64_t>;

// Fails if the product overflows.
int64_t CountValues(const Shape& shape);
// "[8, 4096]"
std::string FormatShape(const Shape& shape);

// A tensor as a checkpoint lists it. It lies in row-major order at `offset` in `bytes`.
struct StoredTensor {
  std::string file_name;
  std::shared_ptr<const ByteSource> bytes;
  int64_t offset = 0;
  std::string type_name;
  Shape shape;
};

using TensorIndex = std::map<std::string, StoredTensor, std::less<>>;

// A row-major [rows, columns] block of weights that has not been read yet. A vector is one row.
struct MatrixSource {
  std::shared_ptr<const ByteSource> file;
  int64_t offset = 0;
  DType type = DType::kF32;
  int64_t rows = 0;
  int64_t columns = 0;

  explicit operator bool() const { return rows > 0; }
  int64_t size() const { return rows * columns; }
  int64_t row_bytes() const { return StoredBytes(type, columns); }
  int64_t bytes() const { return rows * row_bytes(); }

  bool operator==(const MatrixSource&) const = default;

  MatrixSource Slice(int64_t first_row, int64_t count) const {
    return {file, offset + first_row * row_bytes(), type, count, columns};
  }

  void Read(std::byte* out) const { file->ReadAt(offset, {out, static_cast<size_t>(bytes())}); }
  void ReadAsFloats(float* out) const;
};

// Holds a copy of the values.
MatrixSource MatrixOf(std::span<const float> values, int64_t columns);

}  // namespace mx
