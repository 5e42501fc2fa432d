#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "base/pinned.h"
#include "base/thread.h"

namespace mx {

// Splits the time of forward passes by operation, if MX_PROFILE is set, and prints the split to
// standard error at its end.
class OperationTimer : Pinned {
 public:
  enum class Phase : uint8_t { kPrefill, kDecode };

  OperationTimer();
  ~OperationTimer();

  // While it lives, the laps of its thread go to the timer.
  class Pass : Pinned {
   public:
    Pass(OperationTimer& timer, Phase phase);
    ~Pass();
  };

  // While it lives, several threads have work. All other time is serial.
  class Parallel : Pinned {
   public:
    Parallel();
    ~Parallel();

   private:
    Clock::time_point start_;
  };

  // Gives the time since the last lap to an operation, whose name must be a literal.
  static void Lap(std::string_view operation);

 private:
  struct Operation {
    std::string_view name;
    Clock::duration time{};
    Clock::duration serial{};
  };
  struct Totals {
    int64_t passes = 0;
    std::vector<Operation> operations;
  };

  bool enabled_;
  std::array<Totals, 2> totals_;  // by phase
  Phase phase_ = Phase::kPrefill;
  Clock::time_point lap_start_;
  Clock::duration parallel_in_lap_{};
};

}  // namespace mx
