#pragma once

#include <cfenv>
#include <chrono>
#include <cstdint>
#include <functional>
#include <span>
#include <thread>

#include "base/pinned.h"

namespace mx {

using Clock = std::chrono::steady_clock;

inline double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

inline int64_t Milliseconds(Clock::duration time) {
  return std::chrono::ceil<std::chrono::milliseconds>(time).count();
}

// Starts a thread that takes none of the host's signals and has the default floating-point mode.
// With `cpus`, it runs only on those.
std::thread StartThread(std::function<void()> body, std::span<const int> cpus = {});

// Work on a host's thread must not depend on its rounding mode or trip its traps, and must leave
// both as they were.
class DefaultFloatMode : Pinned {
 public:
  DefaultFloatMode();
  ~DefaultFloatMode();

 private:
  std::fenv_t saved_{};
};

}  // namespace mx
