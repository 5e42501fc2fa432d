#pragma once

#include <exception>
#include <functional>
#include <span>
#include <vector>

#include "backends/cuda/nccl_links.h"

namespace mx::cuda {

// Takes a layer's rows from the trunk's GPU, which is member 0, to all the others in one
// all-to-all, and brings their results back in another.
class PeerTraffic : Pinned {
 public:
  struct Trip {
    int member = 0;
    // On the trunk's GPU. The results replace the rows.
    std::span<std::byte> packed;
    // On the member's.
    std::span<std::byte> inputs;
    std::span<std::byte> outputs;
    // Queues the work that turns one into the other.
    std::function<void()> run;
  };

  explicit PeerTraffic(NcclLinks& links) : links_(links) {}

  // One Collect must follow for each.
  void Add(Trip trip) { trips_.push_back(std::move(trip)); }
  // Starts the trips, unless they have started. A failure is kept for Collect.
  void Send() noexcept;
  // When it returns, the results are on their way. If any trip has failed, it fails for each.
  void Collect();

 private:
  void Transfer(bool outward);

  NcclLinks& links_;
  std::vector<Trip> trips_;
  std::vector<NcclLinks::Move> moves_;
  bool sent_ = false;
  size_t collected_ = 0;
  std::exception_ptr failure_;
};

}  // namespace mx::cuda
