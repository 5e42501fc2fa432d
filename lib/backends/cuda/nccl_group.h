#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include <nccl.h>

#include "backends/cuda/stream.h"
#include "base/failure.h"

namespace mx::cuda {

// Some or all of the members of one NCCL communicator. No call blocks past the timeout, and after
// any failure all fail with its cause.
class NcclGroup : Pinned {
 public:
  struct Member {
    Stream* stream;
    int rank;
  };

  struct Move {
    int member;  // counts those given here
    int peer;    // a rank
    bool sends;
    std::span<std::byte> bytes;
  };

  static std::string NewTicket(const std::string& network_interface);

  NcclGroup(const std::string& ticket, std::vector<Member> members, int count,
            const std::string& network_interface, Clock::duration timeout);
  ~NcclGroup() { Abort(); }

  // Puts them on their members' streams, as one all-to-all.
  void Enqueue(std::span<const Move> moves);

  // Fails once, for the work that was under way, so that what needs no NCCL can go on.
  void ThrowIfNewlyFailed();
  void Abort() noexcept;

 private:
  void InGroup(const char* action, FunctionRef<void()> calls);
  bool Settled(const char* action) const;

  std::vector<Member> members_;
  std::vector<ncclComm_t> communicators_;
  Clock::duration timeout_;
  std::optional<Failure> failure_;
};

}  // namespace mx::cuda
