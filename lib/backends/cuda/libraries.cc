#include "backends/cuda/runtime.h"
#include "base/library.h"

namespace mx::cuda {

void* FindNvidiaFunction(const char* library, const char* name) {
  return LoadSystemFunction(library, name);
}

}  // namespace mx::cuda
