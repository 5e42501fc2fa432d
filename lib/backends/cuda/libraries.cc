#include "backends/cuda/runtime.h"
#include "base/library.h"

namespace mx::cuda {

void* FindNvidiaFunction(const std::string& library, const char* name) {
  return LoadSystemFunction(library.c_str(), name);
}

}  // namespace mx::cuda
