#pragma once

#include <string_view>

#include "base/file.h"
#include "base/json.h"
#include "checkpoint/safetensors.h"

namespace mx {

// A Hugging Face model folder: its config and named tensors. Opening it reads only headers.
class Checkpoint {
 public:
  explicit Checkpoint(std::string_view path_or_hub_name);

  const Path& folder() const { return folder_; }
  const Json& config() const { return config_; }

  // False for a folder that holds a config alone.
  bool HasTensors() const;
  // Fails if there are none, or if a shard is missing or damaged.
  TensorIndex ReadTensorIndex() const;

 private:
  TensorIndex ReadShards() const;

  Path folder_;
  Json config_;
};

}  // namespace mx
