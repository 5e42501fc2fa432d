#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/function_ref.h"
#include "base/pinned.h"

namespace mx {

// Threads for fork-join work, addressed by number so that disjoint crews can work at the same
// time. Member 0 is whichever thread is calling. The others spin briefly between jobs, then sleep.
class ThreadTeam : Pinned {
 public:
  using Job = FunctionRef<void(int member)>;

  // `cpus[m]`, where given, confines member m.
  explicit ThreadTeam(int size, std::span<const std::vector<int>> cpus = {});
  ~ThreadTeam();

  int size() const { return static_cast<int>(workers_.size()) + 1; }

  // `job` must stay alive until Join or Revoke.
  void Post(int member, const Job& job);
  // Takes the job back if the member has not started it.
  bool Revoke(int member);
  // Waits for the job, and throws what it threw.
  void Join(int member);

 private:
  class Worker;
  std::vector<std::unique_ptr<Worker>> workers_;
};

// Consecutive members of a team. The thread that calls stands in for the first of them.
class Crew {
 public:
  // `hand` numbers the crew's threads from 0, for indexing scratch space.
  using RangeJob = FunctionRef<void(int64_t begin, int64_t end, int hand)>;

  // The calling thread alone.
  Crew() = default;
  explicit Crew(ThreadTeam& team) : Crew(team, 0, team.size()) {}
  Crew(ThreadTeam& team, int first, int size) : team_(&team), first_(first), size_(size) {}

  int first() const { return first_; }
  int size() const { return size_; }

  // Covers [0, count) in ranges that are multiples of `grain`, long ones first so that the
  // threads finish together.
  void ParallelFor(int64_t count, int64_t grain, RangeJob job) const;

 private:
  ThreadTeam* team_ = nullptr;
  int first_ = 0;
  int size_ = 1;
};

}  // namespace mx
