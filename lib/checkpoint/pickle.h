// Reads the pickle in a PyTorch archive as data. It knows the few callables that build a
// dictionary of tensors, and runs nothing.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace mx {

// A view of a storage, as torch.save describes it. Offset and strides count values.
struct PickledTensor {
  std::string storage_key;
  // As safetensors spells it: "F32".
  std::string type_name;
  int64_t offset = 0;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
};

// `source` is named in errors.
std::map<std::string, PickledTensor> ReadPickledTensors(std::string_view pickle,
                                                        std::string_view source);

}  // namespace mx
