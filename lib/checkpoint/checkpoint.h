#pragma once

#include <memory>
#include <string>

#include "base/folder.h"
#include "base/json.h"
#include "checkpoint/gguf.h"
#include "checkpoint/tensor.h"

namespace mx {

// Whose keys and tensor names a checkpoint uses.
enum class Dialect : uint8_t { kHuggingFace, kMistral, kGguf };

// A model's settings and named tensors, in a folder or a GGUF file. Opening it reads only headers.
class Checkpoint {
 public:
  explicit Checkpoint(std::shared_ptr<const Folder> folder);
  explicit Checkpoint(const std::shared_ptr<const File>& gguf);

  const std::string& name() const { return name_; }
  Dialect dialect() const { return dialect_; }
  // Null for GGUF.
  const Folder* folder() const { return folder_.get(); }
  // config.json, params.json, or GGUF's metadata.
  const Json& settings() const { return settings_; }
  // Absent unless the weights are AWQ, GPTQ or the like.
  Json Quantization() const;

  // False for a folder that holds a config alone.
  bool HasTensors() const;
  // Fails if there are none, or if a shard is missing or damaged.
  TensorIndex ReadTensorIndex() const;

 private:
  Checkpoint(std::string name, Gguf gguf);

  std::string name_;
  std::shared_ptr<const Folder> folder_;
  Dialect dialect_;
  Json settings_;
  TensorIndex gguf_tensors_;
};

bool HoldsSettings(const Folder& folder);

}  // namespace mx
