#include "backends/cpu/instruction_set.h"

#include <cstdint>
#include <vector>

#include <hwy/targets.h>

#include "base/error.h"
#include "base/system.h"

namespace mx::cpu {
namespace {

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
    case HWY_NEON:
      return "neon";
    default:
      return "scalar";
  }
}

const std::vector<int64_t>& RunnableTargets() {
  static const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  return targets;
}

int64_t ChooseTarget() {
  const auto wanted = Environment("MX_CPU_ISA");
  for (const int64_t target : RunnableTargets()) {
    if (wanted && *wanted != NameOf(target)) continue;
    hwy::SetSupportedTargetsForTest(target);  // Highway's only way to pin a target
    return target;
  }
  Fail(Code::kUnsupported, "MX_CPU_ISA is '", wanted.value_or(""),
       "', but this processor runs: ", JoinNames(RunnableTargets(), NameOf));
}

}  // namespace

const char* InstructionSet() {
  static const int64_t target = ChooseTarget();
  return NameOf(target);
}

}  // namespace mx::cpu
