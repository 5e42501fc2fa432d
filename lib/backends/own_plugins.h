// The plugins that ship with mx. They speak its internal C++, so they must be of its own build.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "backends/collective.h"
#include "backends/gpu.h"
#include "base/function_ref.h"

namespace mx {

// Gives every rank's string, in order of rank.
using ShareWithRanks = FunctionRef<std::vector<std::string>(const std::string& own)>;

class GlooPlugin {
 public:
  virtual std::unique_ptr<Mesh> Connect(const MeshOptions& options, ShareWithRanks share) const = 0;

 protected:
  ~GlooPlugin() = default;
};

// Each names the file that is missing or will not load.
const CudaPlugin& LoadCudaPlugin();
const GlooPlugin& LoadGlooPlugin();

}  // namespace mx

// A plugin's one export gives its CudaPlugin or GlooPlugin, or null if `build` is not its own.
extern "C" __attribute__((visibility("default"))) const void* mx_own_plugin(const char* build);
