#include "checkpoint/locate.h"

#include <algorithm>
#include <format>
#include <set>
#include <string>

#include "base/error.h"
#include "base/system.h"
#include "base/zip_folder.h"

namespace mx {
namespace {

constexpr int64_t kMaxRefBytes = 256;

// The variables that huggingface_hub reads, in its order.
Path HubCache() {
  const Path home = Environment("HOME").value_or("");
  const auto expand = [&](const std::string& path) {
    return path.starts_with("~/") ? Within(home, path.substr(2)) : Path(path);
  };
  if (const auto cache = Environment("HF_HUB_CACHE")) return expand(*cache);
  if (const auto cache = Environment("HUGGINGFACE_HUB_CACHE")) return expand(*cache);
  if (const auto root = Environment("HF_HOME")) return Within(expand(*root), "hub");
  return Within(expand(Environment("XDG_CACHE_HOME").value_or("~/.cache")), "huggingface/hub");
}

bool IsHubName(std::string_view name) {
  const std::string_view repository = name.substr(0, name.find('@'));
  return std::ranges::count(repository, '/') <= 1 && !repository.empty() &&
         repository.find_first_of("./~") != 0 && !name.contains("..");
}

}  // namespace

Path LocateModel(std::string_view name) {
  if (Exists(name)) return name;
  if (!IsHubName(name)) Fail(Code::kNotFound, "there is no file or folder at '{}'", name);

  const size_t at = name.find('@');
  const std::string_view repository = name.substr(0, at);
  std::string revision(at == std::string_view::npos ? "main" : name.substr(at + 1));
  std::string folder_name = std::format("models--{}", repository);
  if (const size_t slash = folder_name.find('/'); slash != std::string::npos) {
    folder_name.replace(slash, 1, "--");
  }

  const Path cached = Within(HubCache(), folder_name);
  if (const Path ref = cached / std::format("refs/{}", revision); Exists(ref)) {
    revision = ReadFile(ref, kMaxRefBytes);
    revision.erase(revision.find_last_not_of("\r\n ") + 1);
  }
  Path snapshot = cached / std::format("snapshots/{}", revision);
  if (revision.empty() || !IsFolder(snapshot)) {
    Fail(Code::kNotFound,
         "'{}' is neither a folder nor in the Hugging Face cache at {}; if it is a hub name, run "
         "`hf download {}`",
         name, HubCache().string(), repository);
  }
  return snapshot;
}

Path OnlyGgufIn(const Path& folder) {
  std::set<std::string> names;
  for (const std::string& name : ListFolder(folder)) {
    const size_t of = name.rfind("-of-");
    const bool later_part =
        of != std::string::npos && of + 14 == name.size() && !name.contains("-00001-of-");
    if (name.ends_with(".gguf") && !name.starts_with('.') && !later_part) names.insert(name);
  }
  if (names.size() > 1) {
    Fail(Code::kInvalidArgument, "{} has several GGUF files; name one of {}", folder.string(),
         JoinNames(names));
  }
  return names.empty() ? Path() : Within(folder, *names.begin());
}

Checkpoint OpenCheckpoint(std::string_view name) {
  Path path = LocateModel(name);
  if (IsFolder(path)) {
    std::shared_ptr<const Folder> folder = OpenDiskFolder(path);
    if (HoldsSettings(*folder)) {
      Checkpoint checkpoint(folder);
      // GGUF repositories often have a token config.json too.
      if (checkpoint.HasTensors() || OnlyGgufIn(path).empty()) return checkpoint;
    }
    path = OnlyGgufIn(path);
    if (path.empty()) return Checkpoint(std::move(folder));
  }
  return OpenCheckpoint(std::make_shared<File>(path));
}

Checkpoint OpenCheckpoint(const std::shared_ptr<const File>& file) {
  if (file->StartsWith(kGgufMagic)) return Checkpoint(file);
  std::shared_ptr<const Folder> folder = StartsLikeZip(*file) ? OpenZipFolder(file) : nullptr;
  if (!folder || !HoldsSettings(*folder)) {
    Fail(Code::kUnsupported,
         "{} is a file, but not GGUF; give the folder that holds config.json and the weights, or a "
         "ZIP of that folder",
         file->name());
  }
  return Checkpoint(std::move(folder));
}

}  // namespace mx
