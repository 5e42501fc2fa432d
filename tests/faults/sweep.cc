#include "faults/sweep.h"

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <iostream>

#include <gtest/gtest.h>

namespace mx::test {
namespace {

struct FaultFacts {
  const char* name;
  mx_code code;
};

const FaultFacts& FactsOf(Fault kind) {
  static constexpr std::array<FaultFacts, 4> kFacts = {{{"allocation", MX_ERROR_OUT_OF_MEMORY},
                                                        {"file call", MX_ERROR_IO},
                                                        {"thread start", MX_ERROR_OUT_OF_MEMORY},
                                                        {"backend call", MX_ERROR_DEVICE}}};
  return kFacts.at(static_cast<size_t>(kind));
}

// The exit statuses of a trial's process.
constexpr int kPassed = 0;
constexpr int kPassedWithNoFault = 3;

void Demand(bool holds, std::string_view complaint, std::string_view detail = "") {
  if (holds) return;
  std::cerr << complaint << detail << '\n';
  _exit(1);
}

// Allocations are many, so only every so many are tried unless MX_SWEEP_STRIDE says otherwise.
int64_t StrideFor(Fault kind) {
#ifdef MX_SANITIZED
  constexpr int64_t kUsualStride = 199;
#else
  constexpr int64_t kUsualStride = 23;
#endif
  const char* chosen = std::getenv("MX_SWEEP_STRIDE");
  if (kind != Fault::kAllocation) return 1;
  return chosen != nullptr ? std::stoll(chosen) : kUsualStride;
}

int InChild(const std::function<int()>& body) {
  constexpr unsigned kSecondsToHang = 60;
  const pid_t child = fork();
  if (child == 0) {
    alarm(kSecondsToHang);
    _exit(body());
  }
  int status = 0;
  waitpid(child, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

std::string TranscriptOf(const Script& script) {
  Trial trial;
  script(trial);
  return trial.transcript();
}

// `passes` runs a trial, and says whether that met its fault.
bool ForEachPlace(Fault kind, const std::function<bool(Trial)>& passes) {
  constexpr int kMostFailures = 50;
  int64_t trials = 0;
  int failures = 0;
  for (const bool lasting : {false, true}) {
    for (int64_t skipped = 0; failures < kMostFailures; skipped += StrideFor(kind), ++trials) {
      const int status =
          InChild([&] { return passes({kind, skipped, lasting}) ? kPassed : kPassedWithNoFault; });
      if (status == kPassedWithNoFault) break;
      if (status == kPassed) continue;
      ++failures;
      std::cerr << "  status " << status << " at " << FactsOf(kind).name << ' ' << skipped
                << (lasting ? " and later ones\n" : "\n");
    }
  }
  std::cout << trials << " trials with a failed " << FactsOf(kind).name << std::endl;  // NOLINT
  return trials > 0 && failures == 0;
}

}  // namespace

void Trial::Begin() {
  under_way_ = true;
  struck_before_ = FaultsStruck();
  PlantFault(kind_, skipped_, lasting_);
}

void Trial::End() {
  ClearFault();
  if (std::exchange(under_way_, false)) met_fault_ = FaultsStruck() > struck_before_;
}

void Trial::Record(const void* bytes, size_t size) {
  transcript_.append(static_cast<const char*>(bytes), size).push_back('|');
}

void Trial::Attempt(const std::function<mx_error*()>& call) {
  const std::string before = watched_();
  mx_error* error = nullptr;
  {
    const Exposure exposure;
    error = call();
  }
  if (error == nullptr) return;
  End();
  Demand(met_fault_, "a call failed by itself: ", mx_error_message(error));
  // Whatever stops a plugin is a failure of its device.
  const bool in_plugin = std::string_view(mx_error_message(error)).starts_with("test:0 failed");
  Demand(mx_error_code(error) == (in_plugin ? MX_ERROR_DEVICE : FactsOf(kind_).code),
         "wrong code: ", mx_error_message(error));
  mx_error_free(error);
  Demand(watched_() == before, "a call that failed made a change");
  error = call();
  Demand(error == nullptr, "a call failed again: ", mx_error_message(error));
}

void Trial::WithNoMemory(const std::function<void()>& action) {
  if (!under_way_) PlantFault(Fault::kAllocation, 0, /*lasting=*/true);
  {
    const Exposure exposure;
    action();
  }
  if (!under_way_) ClearFault();
}

void Sweep(const Script& script, std::initializer_list<Fault> kinds) {
  const std::string expected = TranscriptOf(script);
  ASSERT_FALSE(expected.empty());
  for (const Fault kind : kinds) {
    EXPECT_TRUE(ForEachPlace(kind, [&](const Trial& plan) {
      const Holdings before = CurrentHoldings();
      const bool met_fault = [&] {
        Trial trial = plan;
        script(trial);
        Demand(trial.transcript() == expected, "the result is wrong");
        return trial.met_fault();
      }();
      const Holdings after = CurrentHoldings();
      Demand(after.blocks == before.blocks,
             "blocks leaked: ", std::to_string(after.blocks - before.blocks));
      Demand(after.mapped_bytes == before.mapped_bytes, "mapped memory leaked");
      Demand(after.descriptors == before.descriptors, "a descriptor leaked");
      return met_fault;
    }));
  }
}

bool SweepFirstUse(const Script& script) {
  return ForEachPlace(Fault::kAllocation, [&](Trial trial) {
    script(trial);
    Demand(trial.transcript() == TranscriptOf(script), "the result is wrong");
    return trial.met_fault();
  });
}

}  // namespace mx::test
