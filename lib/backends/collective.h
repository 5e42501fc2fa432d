// How ranks reach each other. A failure is an Error, after which the object is of no more use.
#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "base/function_ref.h"
#include "base/pinned.h"
#include "base/thread.h"

namespace mx {

struct Transfer {
  int peer = 0;
  std::span<std::byte> bytes;
};

class Collective : Pinned {
 public:
  virtual ~Collective() = default;

  // Returns when all are done, or fails at the deadline. Transfers between two ranks pair up in
  // order, and must agree in size; none is empty. One thread calls it at a time.
  virtual void AllToAll(std::span<const Transfer> sends, std::span<const Transfer> receives) = 0;
};

// Connections between all ranks, for host memory. They also carry notices: small messages of one
// size, which a rank can sleep on.
class Mesh : public Collective {
 public:
  // From any thread. It returns once the peer has listened, or fails at the deadline.
  virtual void Notify(int peer, std::span<const std::byte> notice) = 0;
  // Waits, with no deadline, for the peer's next notice. One thread calls it for each peer.
  virtual void Listen(int peer, std::span<std::byte> notice) = 0;
  // From any thread. Fails all calls, here and at the peers.
  virtual void Close() noexcept = 0;
};

struct MeshOptions {
  int rank = 0;
  int count = 0;
  std::string network_interface;
  Clock::duration timeout{};
};

}  // namespace mx
