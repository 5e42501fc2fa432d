#include "base/system.h"

#include <sched.h>

#include <gtest/gtest.h>

#include "backends/cpu/thread_groups.h"
#include "support/checkpoints.h"

namespace mx {
namespace {

constexpr int64_t kMiB = 1 << 20;

TEST(System, ThreadsRespectAQuotaSetOnAnAncestorGroup) {
  const test::TempFolder root;
  const int unlimited = DefaultThreadCount(root.path());
  root.Write("proc/self/cgroup", "0::/pods/app\n");
  root.Write("sys/fs/cgroup/pods/app/cpu.max", "max 100000\n");
  EXPECT_EQ(DefaultThreadCount(root.path()), unlimited);
  root.Write("sys/fs/cgroup/pods/cpu.max", "50000 100000\n");
  EXPECT_EQ(DefaultThreadCount(root.path()), 1);
}

TEST(System, ThreadsRespectAVersionOneQuota) {
  const test::TempFolder root;
  const int unlimited = DefaultThreadCount(root.path());
  root.Write("proc/self/cgroup", "5:cpuset:/x\n4:cpu,cpuacct:/docker/1\n");
  root.Write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  root.Write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(DefaultThreadCount(root.path()), unlimited);
  root.Write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "100000\n");
  EXPECT_EQ(DefaultThreadCount(root.path()), 1);
}

TEST(System, ThreadsRespectAffinity) {
  cpu_set_t all;
  cpu_set_t one;
  sched_getaffinity(0, sizeof all, &all);
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  sched_setaffinity(0, sizeof one, &one);
  EXPECT_EQ(DefaultThreadCount(), 1);
  sched_setaffinity(0, sizeof all, &all);
}

TEST(System, MemoryIsTheLesserOfTheMachinesAndTheContainers) {
  const test::TempFolder root;
  root.Write("proc/meminfo", "MemTotal: 8192 kB\nMemAvailable:   4096 kB\n");
  EXPECT_EQ(AvailableMemory(root.path()), 4 * kMiB);
  root.Write("proc/self/cgroup", "0::/\n");
  root.Write("sys/fs/cgroup/memory.max", "3145728\n");
  root.Write("sys/fs/cgroup/memory.stat", "anon 1048576\nfile 2000000\n");
  EXPECT_EQ(AvailableMemory(root.path()), 2 * kMiB);
  EXPECT_EQ(TotalMemory(root.path()), 3 * kMiB);
}

TEST(System, NumaNodesAreThoseWithAllowedCpus) {
  const test::TempFolder root;
  root.Write("sys/devices/system/node/online", "0,2\n");
  root.Write("sys/devices/system/node/node0/cpulist", "\n");
  root.Write("sys/devices/system/node/node2/cpulist", "0-511,512-1023\n");
  root.Write("sys/devices/system/node/node2/meminfo", "Node 2 MemTotal:  2048 kB\n");
  const std::vector<NumaNode> nodes = NumaNodes(root.path());
  ASSERT_EQ(nodes.size(), 1);
  EXPECT_EQ(nodes[0].id, 2);
  EXPECT_EQ(nodes[0].memory_bytes, 2 * kMiB);
}

TEST(System, GroupsArePinnedOnlyWhereThereAreSeveralNodes) {
  const std::vector<NumaNode> nodes = {{0, {0, 1}, 10}, {1, {2, 3}, 20}};
  const auto groups = cpu::PlanThreadGroups(std::vector{0, 1, 2}, 4, nodes, 30);
  EXPECT_EQ(groups[0].threads, 2);
  EXPECT_EQ(groups[2].first_thread, 3);
  EXPECT_EQ(groups[1].cpus, nodes[1].cpus);
  EXPECT_EQ(groups[1].memory_bytes, 20);
  EXPECT_EQ(groups[2].numa_node, 0);
  EXPECT_TRUE(cpu::PlanThreadGroups(std::vector{0}, 4, nodes, 30)[0].cpus.empty());
  EXPECT_TRUE(cpu::PlanThreadGroups(std::vector{0, 1}, 4, {nodes.data(), 1}, 30)[1].cpus.empty());
}

}  // namespace
}  // namespace mx
