#pragma once

#include <deque>
#include <optional>
#include <span>
#include <string>

#include <nccl.h>

#include "backends/cuda/stream.h"
#include "base/failure.h"

namespace mx::cuda {

// All of a model's NCCL communicators. Connecting and queueing give up at the timeout. A failure
// in one ends them all, and later calls fail with its cause.
class NcclLinks final : public Links, Pinned {
 public:
  struct Member {
    Stream* stream;
    int rank;
  };

  struct Move {
    int member;  // as Join numbers them
    int peer;    // a rank of its communicator
    bool sends;
    std::span<std::byte> bytes;
  };

  NcclLinks(std::string network_interface, Clock::duration timeout);
  ~NcclLinks() { Abort(); }

  std::string NewTicket() const;
  // Adds some or all of the `count` members of one communicator, and numbers them on from those
  // that have joined before. Returns the number of the first.
  int Join(const std::string& ticket, std::span<const Member> members, int count);
  // Puts them on their members' streams, as one all-to-all.
  void Enqueue(std::span<const Move> moves);

  // Fails once, for the work that was under way, so that what needs no NCCL can go on.
  void ThrowIfFailed() override;
  void Abort() noexcept override;

 private:
  struct Endpoint {
    Stream* stream;
    int device;
    ncclComm_t communicator = nullptr;
  };

  void InGroup(const char* action, FunctionRef<void()> calls);
  void AbortOnFailure(FunctionRef<void()> calls);
  bool Settled(const char* action) const;

  std::string network_interface_;
  Clock::duration timeout_;
  std::deque<Endpoint> endpoints_;  // NCCL holds their addresses
  bool aborted_ = false;
  std::optional<Failure> failure_;
};

}  // namespace mx::cuda
