#pragma once

#include "base/error.h"
#include "fuzz/target.h"

namespace mx::fuzz {

// False if the action is refused, which is a pass only where the caller says so.
template <class Action>
bool Passes(const Action& action) {
  try {
    action();
    return true;
  } catch (const Error& error) {
    Require(error.code() != Code::kInternal, error.what());
    return false;
  }
}

}  // namespace mx::fuzz
