#include "backends/cuda/peer_traffic.h"

#include <utility>

namespace mx::cuda {

void PeerTraffic::Transfer(bool outward) {
  moves_.clear();
  for (const Trip& trip : trips_) {
    moves_.push_back({0, trip.member, outward, trip.packed});
    moves_.push_back({trip.member, 0, !outward, outward ? trip.inputs : trip.outputs});
  }
  links_.Enqueue(moves_);
}

void PeerTraffic::Send() noexcept {
  if (trips_.empty() || std::exchange(sent_, true)) return;
  try {
    Transfer(/*outward=*/true);
    for (const Trip& trip : trips_) trip.run();
  } catch (...) {
    failure_ = std::current_exception();
  }
}

void PeerTraffic::Collect() {
  Send();
  try {
    if (collected_ == 0 && !failure_) Transfer(/*outward=*/false);
  } catch (...) {
    failure_ = std::current_exception();
  }
  const std::exception_ptr failure = failure_;
  if (++collected_ == trips_.size()) {
    trips_.clear();
    sent_ = false;
    collected_ = 0;
    failure_ = nullptr;
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace mx::cuda
