#include "base/operation_timer.h"

#include <algorithm>
#include <cstdio>
#include <utility>

#include "base/system.h"

namespace mx {
namespace {

constexpr size_t kUsualOperations = 16;

OperationTimer*& ThreadsTimer() {
  thread_local OperationTimer* timer = nullptr;
  return timer;
}

}  // namespace

OperationTimer::OperationTimer() : enabled_(Environment("MX_PROFILE").value_or("0") != "0") {
  for (Totals& totals : totals_) totals.operations.reserve(enabled_ ? kUsualOperations : 0);
}

OperationTimer::~OperationTimer() {
  using Milliseconds = std::chrono::duration<double, std::milli>;
  for (const auto& [phase, title] :
       {std::pair(Phase::kPrefill, "prefill"), {Phase::kDecode, "decode"}}) {
    const Totals& totals = totals_[static_cast<size_t>(phase)];
    if (totals.passes == 0) continue;
    Operation all = {"all"};
    for (const Operation& operation : totals.operations) {
      all.time += operation.time;
      all.serial += operation.serial;
    }
    const auto print = [&](const Operation& operation) {
      const Milliseconds time = operation.time;
      std::fprintf(stderr, "  %-22s %10.3f %7.1f%% %7.1f%%\n", operation.name.data(),
                   time.count() / static_cast<double>(totals.passes), 100 * time / all.time,
                   100 * Milliseconds(operation.serial) / all.time);
    };
    std::fprintf(stderr, "%-24s %10s %8s %8s\n", title, "ms a pass", "share", "serial");
    std::ranges::for_each(totals.operations, print);
    print(all);
  }
}

OperationTimer::Pass::Pass(OperationTimer& timer, Phase phase) {
  if (!timer.enabled_) return;
  ThreadsTimer() = &timer;
  ++timer.totals_[static_cast<size_t>(phase)].passes;
  if (std::exchange(timer.phase_, phase) == Phase::kDecode && phase == Phase::kDecode) {
    Lap("sampling and caller");
  }
  timer.lap_start_ = Clock::now();
}

OperationTimer::Pass::~Pass() { ThreadsTimer() = nullptr; }

OperationTimer::Parallel::Parallel() {
  if (ThreadsTimer() != nullptr) start_ = Clock::now();
}

OperationTimer::Parallel::~Parallel() {
  if (OperationTimer* timer = ThreadsTimer()) timer->parallel_in_lap_ += Clock::now() - start_;
}

void OperationTimer::Lap(std::string_view operation) {
  OperationTimer* timer = ThreadsTimer();
  if (timer == nullptr) return;
  std::vector<Operation>& known = timer->totals_[static_cast<size_t>(timer->phase_)].operations;
  auto found = std::ranges::find(known, operation, &Operation::name);
  if (found == known.end()) found = known.insert(found, {operation});
  const Clock::time_point now = Clock::now();
  const Clock::duration time = now - std::exchange(timer->lap_start_, now);
  found->time += time;
  found->serial += time - std::exchange(timer->parallel_in_lap_, {});
}

}  // namespace mx
