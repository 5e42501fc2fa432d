#pragma once

#include <array>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "backends/backend.h"
#include "moe/expert_directory.h"
#include "moe/expert_runner.h"
#include "moe/rank_group.h"

namespace mx {

// Rows for an expert on another rank's device.
struct RemoteTask {
  int64_t device = 0;
  int64_t expert = 0;
  std::span<const int32_t> input_rows;
  int64_t first_output = 0;
};

// Dispatch and combine between ranks, in rounds that all of them take part in: headers, rows out,
// experts, results back. Each rank brings at most one layer's rows to a round, and often none.
//
// Whoever has the Turn does this rank's part: a pass, at each of its sparse layers, or else a
// service thread. So the backend and the devices never have two users.
class RankExchange : Pinned {
 public:
  class Turn : Pinned {
   public:
    // For a pass. With no exchange, it does nothing.
    explicit Turn(RankExchange* exchange);
    ~Turn();

   private:
    RankExchange* exchange_;
  };

  struct Request {
    int64_t layer = 0;
    Rows in;
    std::span<const RemoteTask> tasks;
    Rows out;
    std::span<DeviceWork> work;
  };

  // Rows travel on `gpus`, in the backend's memory, or if that is null on the group's mesh.
  RankExchange(RankGroup& group, Collective* gpus, Backend& backend,
               const ExpertDirectory& directory, int64_t width);
  ~RankExchange();

  bool RoundCalled() const { return group_.RoundCalled(); }
  // Takes part in one round. `run_own` runs while the other ranks work on the request.
  void Round(const Request& request, FunctionRef<void()> run_own);
  // Takes part with no request, in the middle of a pass. Fails only if the pass's own work has.
  void ServeIfCalled();

 private:
  struct WireTask {
    int32_t device;
    int32_t expert;
    int64_t rows;
  };

  struct Reply {
    int64_t code;  // 0, or a Code
    double seconds_per_row;
    std::array<char, 240> message;
  };

  // What goes one way in a round, in order of rank.
  struct Traffic {
    std::vector<RoundHeader> headers;
    std::vector<WireTask> tasks;
    std::vector<Reply> replies;
    OwnedRows inputs;
    OwnedRows outputs;
    int64_t rows = 0;
  };

  void Serve();
  void ServeRound() noexcept;
  void Dispatch(const Request& request);
  void RunGuests();
  void Combine(const Request& request);
  void MakeRoom(Traffic& traffic);
  void MoveRows(const Traffic& from, Rows source, const Traffic& to, Rows target);
  void TakeReplies(const Request& request) const;

  RankGroup& group_;
  Collective* gpus_;
  Backend& backend_;
  const ExpertDirectory& directory_;
  int64_t width_;

  Traffic own_;
  Traffic guests_;
  std::vector<int32_t> input_rows_;
  std::vector<int32_t> output_rows_;
  std::vector<int32_t> guest_rows_;
  std::vector<std::shared_ptr<const Weights>> guest_experts_;
  std::vector<DeviceWork> guest_work_;
  std::vector<Transfer> sends_;
  std::vector<Transfer> receives_;
  Buffer landing_;
  ExpertRunner runner_;

  std::mutex mutex_;
  std::condition_variable turn_ended_;
  bool taken_ = false;
  bool pass_waiting_ = false;
  std::thread service_;
};

}  // namespace mx
