#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "backends/collective.h"
#include "base/failure.h"

namespace mx {

// What one rank tells another as a round opens: how much work it is about to send it.
struct RoundHeader {
  int64_t layer = 0;
  int64_t tasks = 0;
  int64_t rows = 0;
};

// The ranks of one model: opening rounds together, voting, and noticing that one has gone. Once a
// rank is lost, every call fails with that cause. Safe to use from any thread.
class RankGroup : Pinned {
 public:
  // Votes on one topic pair up in order.
  enum class Topic : uint8_t { kMap = 1, kLeaving = 2 };
  // How long to wait for the others: until the deadline, or for as long as they show life.
  enum class Wait : uint8_t { kDeadline, kWhileAlive };

  RankGroup(std::unique_ptr<Mesh> mesh, const MeshOptions& options);
  ~RankGroup();

  int rank() const { return options_.rank; }
  int count() const { return options_.count; }

  // Gives every rank's text. Like a round, it must not overlap another.
  std::vector<std::string> Share(const std::string& own);
  // Gives every rank's value.
  std::vector<int64_t> Vote(Topic topic, int64_t value, Wait wait);
  // Keeps this rank from closing its connections before the others have all that it sent.
  void Linger(Topic topic) noexcept;

  // Whether another rank is waiting for this one to join a round.
  bool RoundCalled() const { return round_called_; }
  // Sleeps until that is so. Returns false if the group has ended.
  bool AwaitCall();
  // Swaps headers with every rank. Both lists are by rank.
  void OpenRound(std::span<const RoundHeader> outgoing, std::span<RoundHeader> incoming);
  // Runs a part of a round. If it fails, the ranks are out of step for good.
  void InStep(FunctionRef<void()> part);
  Collective& mesh() { return *mesh_; }

  void End(const Failure& cause) noexcept;

 private:
  using Lock = std::unique_lock<std::mutex>;
  enum Kind : int64_t { kRound = 0, kPing = 3, kPong = 4 };
  static constexpr int kMailboxes = 3;  // for rounds, and for each topic

  struct Notice {
    int64_t kind = 0;
    RoundHeader body;
  };

  struct Peer {
    std::deque<RoundHeader> mail[kMailboxes];
    Clock::time_point last_heard;
    std::thread listener;
  };

  void Listen(int peer);
  void Send(int peer, const Notice& notice);
  void Collect(int mailbox, Wait wait, std::span<RoundHeader> incoming);
  void Stop();

  std::unique_ptr<Mesh> mesh_;
  MeshOptions options_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Peer> peers_;
  std::atomic<bool> round_called_ = false;
  std::optional<Failure> ended_;
};

}  // namespace mx
