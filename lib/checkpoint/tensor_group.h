#pragma once

#include <format>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "checkpoint/tensor.h"

namespace mx {

// The tensors of a quantised matrix, whose names start alike.
class TensorGroup {
 public:
  TensorGroup(TensorIndex& tensors, std::string stem) : tensors_(tensors), stem_(std::move(stem)) {}

  bool Has(std::string_view suffix) const {
    return tensors_.contains(std::format("{}{}", stem_, suffix));
  }
  void Drop(std::string_view suffix) { tensors_.erase(std::format("{}{}", stem_, suffix)); }

  // Fails unless it has at least `rank` dimensions, none of them empty.
  Shape ShapeOf(std::string_view suffix, size_t rank) const;
  // Both remove the tensor from the index, and fail unless it is as described.
  StoredTensor Take(std::string_view suffix, std::string_view type, const Shape& shape);
  MatrixSource TakeFloats(std::string_view suffix, const Shape& shape);

  void Put(std::string_view suffix, std::shared_ptr<const ByteSource> bytes, DType type,
           Shape shape);
  // "model.safetensors: tensor a.b.scales"
  std::string Label(std::string_view suffix) const;

 private:
  const StoredTensor& Find(std::string_view suffix) const;

  TensorIndex& tensors_;
  std::string stem_;
  mutable std::string file_name_;
};

// `count` values of a tensor, from value `first` on.
template <class Value>
std::vector<Value> ReadValues(const StoredTensor& tensor, int64_t first, int64_t count) {
  std::vector<Value> values(count);
  tensor.bytes->ReadAt(tensor.offset + first * int64_t{sizeof(Value)},
                       std::as_writable_bytes(std::span(values)));
  return values;
}

}  // namespace mx
