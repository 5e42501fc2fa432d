#include "checkpoint/checkpoint.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>

#include "base/error.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/torch_archive.h"

namespace mx {
namespace {

struct Container {
  std::string_view single_file;
  std::string_view shard_index;
  TensorIndex (*read)(std::shared_ptr<const File>);
};

// In order of preference.
constexpr Container kContainers[] = {
    {"model.safetensors", "model.safetensors.index.json", ReadSafetensorsHeader},
    {"pytorch_model.bin", "pytorch_model.bin.index.json", ReadTorchArchive},
};

const Container* FindContainer(const Folder& folder) {
  const auto* found = std::ranges::find_if(kContainers, [&](const Container& container) {
    return folder.Has(container.single_file) || folder.Has(container.shard_index);
  });
  return found == std::end(kContainers) ? nullptr : found;
}

TensorIndex ReadShards(const Folder& folder, const Container& container) {
  const Json weight_map = Json::Read(*folder.Open(container.shard_index))["weight_map"];
  if (!weight_map) weight_map.Reject("an object");

  std::map<std::string, TensorIndex> shards;
  TensorIndex tensors;
  weight_map.ForEachMember([&](const std::string& name, const Json& shard_name) {
    const std::string& file = shard_name.String();
    if (file.find_first_of(std::string_view("/\\\0", 3)) != std::string::npos) {
      shard_name.Reject("the name of a file in the same folder");
    }
    const auto [shard, is_new] = shards.try_emplace(file);
    if (is_new) shard->second = container.read(folder.Open(file));
    auto tensor = shard->second.extract(name);
    if (!tensor) {
      Fail(Code::kBadFile, "tensor ", name, " is not in ", folder.name(), "/", file, ", where ",
           container.shard_index, " puts it");
    }
    tensors.insert(std::move(tensor));
  });
  return tensors;
}

}  // namespace

Checkpoint::Checkpoint(std::shared_ptr<const Folder> folder)
    : folder_(std::move(folder)), config_(Json::Read(*folder_->Open("config.json"))) {}

bool Checkpoint::HasTensors() const { return FindContainer(*folder_) != nullptr; }

TensorIndex Checkpoint::ReadTensorIndex() const {
  const Container* container = FindContainer(*folder_);
  if (container == nullptr) {
    Fail(Code::kNotFound, folder_->name(), " has no weights: none of ",
         JoinNames(kContainers, [](const Container& known) {
           return Concat(known.single_file, ", ", known.shard_index);
         }));
  }
  return folder_->Has(container->single_file)
             ? container->read(folder_->Open(container->single_file))
             : ReadShards(*folder_, *container);
}

}  // namespace mx
