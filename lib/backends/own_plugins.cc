#include "backends/own_plugins.h"

#include "base/error.h"
#include "base/library.h"
#include "base/system.h"
#include "plugin_build.h"

namespace mx {
namespace {

const void* LoadOwnPlugin(std::string_view file, std::string_view purpose) {
  const std::optional<std::string> chosen = Environment("MX_PLUGIN_DIR");
  const Path path = Within(chosen ? Path(*chosen) : OwnLibraryFolder() / "mx", file);
  if (!Exists(path)) Fail(Code::kNotFound, "{} need {}, which is missing", purpose, path.string());
  const auto entry =
      reinterpret_cast<decltype(&mx_own_plugin)>(LoadFunction(path, "mx_own_plugin"));
  const void* plugin = entry(MX_PLUGIN_BUILD);
  if (plugin == nullptr) Fail(Code::kUnsupported, "{} is from another build of mx", path.string());
  return plugin;
}

}  // namespace

const CudaPlugin& LoadCudaPlugin() {
  return *static_cast<const CudaPlugin*>(LoadOwnPlugin("libmx_cuda.so", "CUDA devices"));
}

const GlooPlugin& LoadGlooPlugin() {
  return *static_cast<const GlooPlugin*>(LoadOwnPlugin("libmx_gloo.so", "several ranks"));
}

}  // namespace mx
