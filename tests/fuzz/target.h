// A fuzz target takes any bytes, and must neither crash, hang, leak nor take much memory.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include <mx/mx.h>

namespace mx::fuzz {

using Target = void (*)(std::string_view bytes);

inline std::map<std::string, Target>& Targets() {
  static std::map<std::string, Target> targets;
  return targets;
}

// Refusing the input, through `mx::Error`, is a pass unless the code is "internal".
void Run(Target target, std::string_view bytes);

// Ends the process with a message, which is how a fuzzer learns of a wrong result.
void Require(bool holds, std::string_view claim);

// Takes a C call's result. Any error will do but an internal one. Returns whether there was none.
bool Succeeds(mx_error* error);

inline bool AddTarget(const char* name, Target target) noexcept {
  return Targets().emplace(name, target).second;
}

}  // namespace mx::fuzz

// Its corpus is the folder corpus/NAME.
#define MX_FUZZ_TARGET(name, bytes)                        \
  void Fuzz_##name(std::string_view);                      \
  const bool name##_added = AddTarget(#name, Fuzz_##name); \
  void Fuzz_##name(std::string_view bytes)
