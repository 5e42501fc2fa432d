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

bool Succeeds(mx_error* error) {
  const bool succeeded = error == nullptr;
  Require(mx_error_code(error) != MX_ERROR_INTERNAL, mx_error_message(error));
  mx_error_free(error);
  return succeeded;
}

}  // namespace mx::fuzz
