#include "backends/cpu/instruction_set.h"

#include <cstdint>
#include <vector>

#include <hwy/targets.h>

#include "base/error.h"
#include "base/processor.h"
#include "base/system.h"

namespace mx::cpu {
namespace {

bool IsNeon(int64_t target) { return (target & HWY_ALL_NEON) != 0; }

const char* NameOf(int64_t target) {
  switch (target) {
    case HWY_AVX3_DL:
      return "avx512-vnni";
    case HWY_AVX3:
      return "avx512";
    case HWY_AVX2:
      return "avx2";
    case HWY_SSE4:
      return "sse4";
    default:
      return IsNeon(target) ? "neon" : "scalar";
  }
}

struct Kernels {
  const char* name;
  int64_t target;
};

// Best first.
std::vector<Kernels> RunnableKernels() {
  std::vector<Kernels> runnable;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    if (IsNeon(target) && HasArmDotProduct()) runnable.push_back({"neon-dot", target});
    if (target == HWY_AVX2 && HasAvxVnni()) runnable.push_back({"avx-vnni", target});
    runnable.push_back({NameOf(target), target});
    if (target != HWY_AVX3_DL) continue;
    // Intel's cores have no spare units for the additions that pairing costs.
    runnable.insert(runnable.end() - (IsAmd() ? 1 : 0), {"avx512-paired", target});
  }
  return runnable;
}

const char* ChooseKernels() {
  const auto wanted = Environment("MX_CPU_ISA");
  const std::vector<Kernels> runnable = RunnableKernels();
  for (const auto& [name, target] : runnable) {
    if (wanted && *wanted != name) continue;
    hwy::SetSupportedTargetsForTest(target);  // Highway's only way to pin a target
    return name;
  }
  Fail(Code::kUnsupported, "MX_CPU_ISA is '{}', but this processor runs: {}", wanted.value_or(""),
       JoinNames(runnable, [](const Kernels& kernels) { return kernels.name; }));
}

}  // namespace

const char* InstructionSet() {
  static const char* const name = ChooseKernels();
  return name;
}

}  // namespace mx::cpu
