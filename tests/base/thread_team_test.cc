#include "base/thread_team.h"

#include <sched.h>

#include <algorithm>
#include <stdexcept>

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

namespace mx {
namespace {

RC_GTEST_PROP(Crew, CoversEveryIndexOnce, ()) {
  ThreadTeam team(*rc::gen::inRange(1, 6));
  const int64_t grain = *rc::gen::inRange(1, 70);
  std::vector<int> visits(*rc::gen::inRange(0, 2000));
  Crew(team).ParallelFor(std::ssize(visits), grain, [&](int64_t begin, int64_t end, int hand) {
    for (int64_t i = begin; i < end; ++i) visits[i] += begin % grain == 0 && hand < team.size();
  });
  RC_ASSERT(std::ranges::count(visits, 1) == std::ssize(visits));
}

TEST(Crew, AFailureOnAnyThreadReachesTheCaller) {
  ThreadTeam team(3);
  for (int64_t bad = 0; bad < 50; ++bad) {
    const auto job = [&](int64_t begin, int64_t end, int) {
      if (begin <= bad && bad < end) throw std::runtime_error("planted");
    };
    EXPECT_THROW(Crew(team).ParallelFor(50, 1, job), std::runtime_error);
  }
}

TEST(ThreadTeam, AMemberRunsOnlyOnItsCpus) {
  const std::vector<std::vector<int>> cpus = {{}, {sched_getcpu()}};
  ThreadTeam team(2, cpus);
  cpu_set_t mask;
  const auto read_mask = [&](int) { sched_getaffinity(0, sizeof mask, &mask); };
  const ThreadTeam::Job job = read_mask;
  team.Post(1, job);
  team.Join(1);
  EXPECT_EQ(CPU_COUNT(&mask), 1);
  EXPECT_TRUE(CPU_ISSET(cpus[1][0], &mask));
}

}  // namespace
}  // namespace mx
