#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

namespace mx {

enum class DType : uint8_t { kF32, kF16, kBF16 };

constexpr int64_t BytesPerValue(DType type) { return type == DType::kF32 ? 4 : 2; }

// A tensor as a checkpoint lists it.
struct StoredTensor {
  std::shared_ptr<const File> file;
  int64_t offset = 0;
  std::string type_name;
  std::vector<int64_t> shape;
};

// A row-major [rows, columns] block of weights that has not been read yet. A vector is one row.
struct MatrixSource {
  std::shared_ptr<const ByteSource> file;
  int64_t offset = 0;
  DType type = DType::kF32;
  int64_t rows = 0;
  int64_t columns = 0;

  int64_t size() const { return rows * columns; }
  int64_t row_bytes() const { return columns * BytesPerValue(type); }
  int64_t bytes() const { return rows * row_bytes(); }

  MatrixSource Slice(int64_t first_row, int64_t count) const {
    return {file, offset + first_row * row_bytes(), type, count, columns};
  }

  void Read(std::byte* out) const { file->ReadAt(offset, {out, static_cast<size_t>(bytes())}); }
  void ReadAsFloats(float* out) const;
};

}  // namespace mx
