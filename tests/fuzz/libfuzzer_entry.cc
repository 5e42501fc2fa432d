#include <cstdint>
#include <cstdlib>

#include "fuzz/target.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const char* const name = std::getenv("MX_FUZZ_TARGET");
  static const mx::fuzz::Target target = mx::fuzz::Targets().at(name != nullptr ? name : "");
  mx::fuzz::Run(target, {reinterpret_cast<const char*>(data), size});
  return 0;
}
