#pragma once

#include <memory>

#include "base/folder.h"
#include "base/json.h"
#include "checkpoint/tensor.h"

namespace mx {

// A Hugging Face model folder: its config and named tensors. Opening it reads only headers.
class Checkpoint {
 public:
  explicit Checkpoint(std::shared_ptr<const Folder> folder);

  const std::shared_ptr<const Folder>& folder() const { return folder_; }
  const Json& config() const { return config_; }

  // False for a folder that holds a config alone.
  bool HasTensors() const;
  // Fails if there are none, or if a shard is missing or damaged.
  TensorIndex ReadTensorIndex() const;

 private:
  std::shared_ptr<const Folder> folder_;
  Json config_;
};

}  // namespace mx
