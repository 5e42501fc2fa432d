#include "checkpoint/tensor_group.h"

#include <format>

namespace mx {

const StoredTensor& TensorGroup::Find(std::string_view suffix) const {
  const auto found = tensors_.find(std::format("{}{}", stem_, suffix));
  if (found == tensors_.end()) Fail(Code::kBadFile, "{} is missing", Label(suffix));
  file_name_ = found->second.file_name;
  return found->second;
}

std::string TensorGroup::Label(std::string_view suffix) const {
  return std::format("{}: tensor {}{}", file_name_, stem_, suffix);
}

Shape TensorGroup::ShapeOf(std::string_view suffix, size_t rank) const {
  const Shape& shape = Find(suffix).shape;
  if (shape.size() < rank || CountValues(shape) == 0) {
    Fail(Code::kBadFile, "{} has shape {}, which is not a matrix", Label(suffix),
         FormatShape(shape));
  }
  return shape;
}

StoredTensor TensorGroup::Take(std::string_view suffix, std::string_view type, const Shape& shape) {
  StoredTensor tensor = Find(suffix);
  if (tensor.type_name != type || tensor.shape != shape) {
    Fail(Code::kBadFile, "{} is {} {}, but its quantisation calls for {} {}", Label(suffix),
         tensor.type_name, FormatShape(tensor.shape), type, FormatShape(shape));
  }
  Drop(suffix);
  return tensor;
}

MatrixSource TensorGroup::TakeFloats(std::string_view suffix, const Shape& shape) {
  const DType type = FindDType(Find(suffix).type_name).value_or(DType::kF32);
  const StoredTensor tensor = Take(suffix, InfoOf(type).name, shape);
  return {tensor.bytes, tensor.offset, type, CountValues(shape), 1};
}

void TensorGroup::Put(std::string_view suffix, std::shared_ptr<const ByteSource> bytes, DType type,
                      Shape shape) {
  if (Has(suffix)) Fail(Code::kBadFile, "{} is there both quantised and not", Label(suffix));
  tensors_[std::format("{}{}", stem_, suffix)] = {file_name_, std::move(bytes), 0,
                                                  std::string(InfoOf(type).name), std::move(shape)};
}

}  // namespace mx
