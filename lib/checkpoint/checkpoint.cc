#include "checkpoint/checkpoint.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "checkpoint/limits.h"
#include "checkpoint/quantized_tensors.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/torch_archive.h"

namespace mx {
namespace {

constexpr int64_t kMaxIndexBytes = 128 << 20;

struct Container {
  Dialect dialect;
  std::string_view single_file;
  std::string_view shard_index;
  TensorIndex (*read)(std::shared_ptr<const File>);
};

// In order of preference.
constexpr Container kContainers[] = {
    {Dialect::kHuggingFace, "model.safetensors", "model.safetensors.index.json",
     ReadSafetensorsHeader},
    {Dialect::kHuggingFace, "pytorch_model.bin", "pytorch_model.bin.index.json", ReadTorchArchive},
    {Dialect::kMistral, "consolidated.safetensors", "consolidated.safetensors.index.json",
     ReadSafetensorsHeader},
    {Dialect::kMistral, "consolidated.00.pth", "consolidated.pth.index.json", ReadTorchArchive},
};

const char* SettingsFile(Dialect dialect) {
  return dialect == Dialect::kMistral ? "params.json" : "config.json";
}

const Container* FindContainer(const Folder& folder) {
  const auto* found = std::ranges::find_if(kContainers, [&](const Container& container) {
    return folder.Has(SettingsFile(container.dialect)) &&
           (folder.Has(container.single_file) || folder.Has(container.shard_index));
  });
  return found == std::end(kContainers) ? nullptr : found;
}

// Mistral's own repositories hold both layouts, of which a user may have fetched one.
Dialect DialectOf(const Folder& folder) {
  if (const Container* container = FindContainer(folder)) return container->dialect;
  return folder.Has("params.json") && !folder.Has("config.json") ? Dialect::kMistral
                                                                 : Dialect::kHuggingFace;
}

bool IsPlainFileName(std::string_view name) {
  return name.find_first_not_of('.') != std::string_view::npos &&
         name.find_first_of(std::string_view("/\\\0", 3)) == std::string_view::npos;
}

TensorIndex ReadShards(const Folder& folder, const Container& container) {
  const std::shared_ptr<const File> index = folder.Open(container.shard_index);
  const std::string text = index->ReadAll(kMaxIndexBytes);
  // Parsing a million names takes a second, so they are counted first.
  CheckLimit(std::ranges::count(text, ':'), kMaxTensors, index->name(), "tensors");
  const Json weight_map = Json::Parse(text, index->name())["weight_map"];
  if (!weight_map) weight_map.Reject("an object");

  std::map<std::string_view, std::vector<std::string_view>> names_by_file;
  weight_map.ForEachMember([&](std::string_view name, const Json& file) {
    if (!IsPlainFileName(file.String())) file.Reject("the name of a file in the same folder");
    names_by_file[file.String()].push_back(name);
    CheckLimit(names_by_file.size(), kMaxShards, index->name(), "files");
  });

  TensorIndex tensors;
  size_t stored = 0;
  for (const auto& [file, names] : names_by_file) {
    TensorIndex shard = container.read(folder.Open(file));
    CheckLimit(stored += shard.size(), kMaxTensors, folder.name(), "tensors");
    for (const std::string_view name : names) {
      if (tensors.insert(shard.extract(std::string(name))).inserted) continue;
      Fail(Code::kBadFile, "tensor {} is not in {}/{}, where {} puts it", name, folder.name(), file,
           container.shard_index);
    }
  }
  return tensors;
}

}  // namespace

bool HoldsSettings(const Folder& folder) { return folder.Has(SettingsFile(DialectOf(folder))); }

Checkpoint::Checkpoint(std::shared_ptr<const Folder> folder)
    : name_(folder->name()),
      folder_(std::move(folder)),
      dialect_(DialectOf(*folder_)),
      settings_(Json::Read(*folder_->Open(SettingsFile(dialect_)))) {}

Checkpoint::Checkpoint(const std::shared_ptr<const File>& gguf)
    : Checkpoint(gguf->name(), ReadGgufParts(gguf)) {}

Checkpoint::Checkpoint(std::string name, Gguf gguf)
    : name_(std::move(name)),
      dialect_(Dialect::kGguf),
      settings_(std::move(gguf.metadata)),
      gguf_tensors_(std::move(gguf.tensors)) {}

Json Checkpoint::Quantization() const {
  const Json stated = settings_["quantization_config"];
  return stated || !folder_ ? stated : folder_->ReadJsonIfPresent("quantize_config.json");
}

bool Checkpoint::HasTensors() const { return !folder_ || FindContainer(*folder_) != nullptr; }

TensorIndex Checkpoint::ReadTensorIndex() const {
  if (!folder_) return gguf_tensors_;
  const Container* container = FindContainer(*folder_);
  if (container == nullptr) {
    Fail(Code::kNotFound, "{} has no weights: none of {} or their shard indexes", name_,
         JoinNames(kContainers, [](const Container& known) { return known.single_file; }));
  }
  TensorIndex tensors = folder_->Has(container->single_file)
                            ? container->read(folder_->Open(container->single_file))
                            : ReadShards(*folder_, *container);
  JoinQuantizedTensors(Quantization(), tensors);
  return tensors;
}

}  // namespace mx
