#include "checkpoint/checkpoint.h"

#include <map>
#include <string>

#include "base/error.h"
#include "checkpoint/locate.h"

namespace mx {
namespace {

constexpr std::string_view kSingleFile = "model.safetensors";
constexpr std::string_view kShardIndex = "model.safetensors.index.json";

Path LocateFolder(std::string_view name) {
  Path folder = LocateModel(name);
  if (!IsFolder(folder)) {
    Fail(Code::kUnsupported, name, " is a file; give the folder that holds config.json and the ",
         "safetensors files");
  }
  return folder;
}

}  // namespace

Checkpoint::Checkpoint(std::string_view path_or_hub_name)
    : folder_(LocateFolder(path_or_hub_name)), config_(Json::Read(folder_ / "config.json")) {}

bool Checkpoint::HasTensors() const {
  return Exists(folder_ / kSingleFile) || Exists(folder_ / kShardIndex);
}

TensorIndex Checkpoint::ReadTensorIndex() const {
  if (!HasTensors()) {
    Fail(Code::kNotFound, folder_.string(), " has neither ", kSingleFile, " nor ", kShardIndex);
  }
  return Exists(folder_ / kSingleFile) ? ReadSafetensorsHeader(folder_ / kSingleFile)
                                       : ReadShards();
}

TensorIndex Checkpoint::ReadShards() const {
  const Json weight_map = Json::Read(folder_ / kShardIndex)["weight_map"];
  if (!weight_map) weight_map.Reject("an object");

  std::map<std::string, TensorIndex> shards;
  TensorIndex tensors;
  weight_map.ForEachMember([&](const std::string& name, const Json& shard_name) {
    const std::string& file = shard_name.String();
    if (file.find_first_of(std::string_view("/\\\0", 3)) != std::string::npos) {
      shard_name.Reject("the name of a file in the same folder");
    }
    const auto [shard, is_new] = shards.try_emplace(file);
    if (is_new) shard->second = ReadSafetensorsHeader(folder_ / file);
    auto tensor = shard->second.extract(name);
    if (!tensor) {
      Fail(Code::kBadFile, "tensor ", name, " is not in ", (folder_ / file).string(), ", where ",
           kShardIndex, " puts it");
    }
    tensors.insert(std::move(tensor));
  });
  return tensors;
}

}  // namespace mx
