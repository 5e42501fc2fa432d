#include "base/processor.h"

#include <sys/auxv.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace mx {

bool HasArmDotProduct() {
#ifdef __aarch64__
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

bool HasAvxVnni() {
#ifdef __x86_64__
  unsigned features = 0;
  unsigned unused = 0;
  return __get_cpuid_count(7, 1, &features, &unused, &unused, &unused) != 0 &&
         (features & bit_AVXVNNI) != 0;
#else
  return false;
#endif
}

bool IsAmd() {
#ifdef __x86_64__
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

}  // namespace mx
