#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "checkpoint/tensor.h"

namespace mx {

// Hands out each of a checkpoint's tensors once, or makes them up.
class Binder {
 public:
  struct MadeUp {
    std::string name;
    Shape shape;
    const ByteSource* bytes;
  };

  // If `partial`, a tensor that is missing gives a source with its shape and no file.
  Binder(TensorIndex index, std::string checkpoint, bool partial = false)
      : index_(std::move(index)), checkpoint_(std::move(checkpoint)), partial_(partial) {}
  // With random values. Of the tensors that a model may do without, it has only those in `present`.
  explicit Binder(DType assumed, const std::vector<std::string>& present = {});

  bool Has(const std::string& name) const { return index_.contains(name); }
  bool HasBlocksIn(const std::string& name) const;
  void IgnoreAllUnder(std::string_view prefix);
  void Ignore(const std::string& name) { index_.erase(name); }

  // The tensor with all but its last dimension run together.
  MatrixSource Take(const std::string& name, const Shape& shape);

  // A tensor that nothing reads means maths that we would leave out.
  void RefuseLeftovers() const;

  const std::vector<MadeUp>& made_up() const { return made_up_; }

 private:
  TensorIndex index_;
  std::string checkpoint_;
  bool partial_ = false;
  std::optional<DType> assumed_;
  std::vector<MadeUp> made_up_;
};

}  // namespace mx
