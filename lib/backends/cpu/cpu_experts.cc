#include "backends/cpu/cpu_experts.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/linear.h"
#include "backends/cpu/weights.h"
#include "base/thread.h"

namespace mx::cpu {
namespace {

constexpr int64_t kBytesBetweenReports = 64 << 20;  // for each thread

// By NUMA node, layer and index. Loads never overlap, so it needs no lock.
using ResidentExperts = std::map<std::tuple<int, int64_t, int64_t>, std::weak_ptr<const Weights>>;

class CpuExperts : public ExpertDevice {
 public:
  CpuExperts(const ThreadGroup& group, ThreadTeam& team, WeightFormat format, MemoryBudget& budget,
             std::shared_ptr<ResidentExperts> resident)
      : ExpertDevice(group.Describe()),
        team_(team),
        leader_(group.first_thread),
        numa_node_(group.numa_node),
        format_(format),
        budget_(budget),
        resident_(std::move(resident)),
        runner_(Crew(team, group.first_thread, group.threads)) {}

  int64_t Footprint(const ExpertSource& expert) const override {
    return FeedForwardBytes(expert.matrices, format_);
  }

  std::vector<std::shared_ptr<const Weights>> Load(std::span<const ExpertSource> experts, bool live,
                                                   LoadProgress progress) override {
    // All the memory is mapped before any is touched, so that small experts share huge pages.
    std::vector<std::shared_ptr<const Weights>> loaded;
    std::vector<PackedWeights*> fresh(experts.size());
    for (size_t i = 0; i < experts.size(); ++i) {
      if (loaded.emplace_back(Resident(experts[i]).lock())) continue;
      const auto weights =
          std::make_shared<PackedWeights>(experts[i].matrices, format_, budget_, numa_node_);
      fresh[i] = weights.get();
      loaded[i] = weights;
    }
    // Where there are enough, each thread takes whole experts, and so its own huge pages.
    const Crew crew = live ? Crew() : Crew(team_);
    for (int64_t first = 0, count = 0; first < std::ssize(experts); first += count) {
      const int64_t share = kBytesBetweenReports / experts[first].matrices.bytes();
      count = std::clamp<int64_t>(share * crew.size(), 1, std::ssize(experts) - first);
      crew.ParallelFor(count, 1, [&](int64_t begin, int64_t end, int) {
        for (PackedWeights* weights : std::span(fresh).subspan(first + begin, end - begin)) {
          if (weights != nullptr) weights->Fill(count == 1 ? crew : Crew());
        }
      });
      for (int64_t i = first; i < first + count; ++i) {
        Resident(experts[i]) = loaded[i];
        progress(experts[i].matrices.bytes());
      }
    }
    return loaded;
  }

  void Submit(Rows in, std::span<const ExpertTask> tasks, Rows out) override {
    work_ = {this, in, tasks, out};
    if (!info().works_in_wait) team_.Post(leader_, job_);
  }

  double Wait() override {
    // A leader that has not woken yet is slower than doing its part here.
    if (info().works_in_wait || team_.Revoke(leader_)) {
      job_(leader_);
    } else {
      team_.Join(leader_);
    }
    return seconds_;
  }

 private:
  struct Work {
    CpuExperts* device = nullptr;
    Rows in;
    std::span<const ExpertTask> tasks;
    Rows out;

    void operator()(int /*member*/) const {
      const Clock::time_point start = Clock::now();
      device->runner_.FeedForward(in, tasks, out);
      device->seconds_ = SecondsSince(start);
    }
  };

  std::weak_ptr<const Weights>& Resident(const ExpertSource& expert) {
    return (*resident_)[{numa_node_, expert.layer, expert.index}];
  }

  ThreadTeam& team_;
  int leader_;
  int numa_node_;
  WeightFormat format_;
  MemoryBudget& budget_;
  std::shared_ptr<ResidentExperts> resident_;
  LinearRunner runner_;
  Work work_;
  ThreadTeam::Job job_ = work_;
  double seconds_ = 0;
};

}  // namespace

std::vector<std::unique_ptr<ExpertDevice>> MakeExpertDevices(std::span<const ThreadGroup> groups,
                                                             ThreadTeam& team, WeightFormat format,
                                                             MemoryBudget& budget) {
  const auto resident = std::make_shared<ResidentExperts>();
  std::vector<std::unique_ptr<ExpertDevice>> devices;
  for (const ThreadGroup& group : groups) {
    devices.push_back(std::make_unique<CpuExperts>(group, team, format, budget, resident));
  }
  return devices;
}

}  // namespace mx::cpu
