#include "fuzz/target.h"

#include <cstdlib>
#include <iostream>

#include "base/error.h"

namespace mx::fuzz {

void Run(Target target, std::string_view bytes) {
  try {
    target(bytes);
  } catch (const Error& error) {
    Require(error.code() != Code::kInternal, error.what());
  }
}

void Require(bool holds, std::string_view claim) {
  if (holds) return;
  std::cerr << "The fuzz target failed: " << claim << '\n';
  std::abort();
}

}  // namespace mx::fuzz
