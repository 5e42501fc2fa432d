#pragma once

#include <cstdint>
#include <string_view>

#include "checkpoint/dtype.h"
#include "model/gguf_tensors.h"

namespace mx {

// A named mix of types, as GGUF files are known by.
struct Recipe {
  // In either case. Fails with the list of names.
  static const Recipe& Find(std::string_view name);

  DType TypeOf(const TensorParts& tensor, const ModelSpec& spec, bool has_head) const;

  std::string_view name;
  uint32_t file_type;
  DType base;
};

}  // namespace mx
