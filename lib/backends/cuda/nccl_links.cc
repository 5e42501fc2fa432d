#include "backends/cuda/nccl_links.h"

#include <mutex>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/library.h"

namespace mx::cuda {
namespace {

struct NcclFunctions {
  std::string file = "libnccl.so.2";
  decltype(&ncclGetUniqueId) new_id = MX_FIND(file, ncclGetUniqueId);
  decltype(&ncclCommInitRankConfig) join = MX_FIND(file, ncclCommInitRankConfig);
  decltype(&ncclCommGetAsyncError) state = MX_FIND(file, ncclCommGetAsyncError);
  decltype(&ncclCommAbort) abort = MX_FIND(file, ncclCommAbort);
  decltype(&ncclGroupStart) start_group = MX_FIND(file, ncclGroupStart);
  decltype(&ncclGroupEnd) end_group = MX_FIND(file, ncclGroupEnd);
  decltype(&ncclSend) send = MX_FIND(file, ncclSend);
  decltype(&ncclRecv) receive = MX_FIND(file, ncclRecv);
  decltype(&ncclGetErrorString) describe = MX_FIND(file, ncclGetErrorString);
  decltype(&ncclGetLastError) last_error = MX_FIND(file, ncclGetLastError);
};

const NcclFunctions& Nccl() {
  static const NcclFunctions functions;
  return functions;
}

void CheckNccl(ncclResult_t result, const char* action) {
  if (result == ncclSuccess || result == ncclInProgress) return;
  const std::string_view detail = Nccl().last_error(nullptr);
  Fail(Code::kDevice, "NCCL failed to {}: {}{}{}", action, Nccl().describe(result),
       detail.empty() ? "" : "; its last message was: ", detail.substr(0, detail.find('\n')));
}

// Left alone, NCCL listens on the first outward interface. It reads this variable as it starts.
class NcclInterface : Pinned {
 public:
  explicit NcclInterface(const std::string& name) {
    const std::lock_guard lock(mutex);
    if (users == 0) variable.emplace("NCCL_SOCKET_IFNAME", "=" + name);
    ++users;
  }
  ~NcclInterface() {
    const std::lock_guard lock(mutex);
    if (--users == 0) variable.reset();
  }

 private:
  static inline std::mutex mutex;
  static inline int users = 0;
  static inline std::optional<DefaultVariable> variable;
};

}  // namespace

NcclLinks::NcclLinks(std::string network_interface, Clock::duration timeout)
    : network_interface_(std::move(network_interface)), timeout_(timeout) {}

std::string NcclLinks::NewTicket() const {
  const NcclInterface interface(network_interface_);
  ncclUniqueId id;
  CheckNccl(Nccl().new_id(&id), "start");
  return {id.internal, sizeof id.internal};
}

int NcclLinks::Join(const std::string& ticket, std::span<const Member> members, int count) {
  const NcclInterface interface(network_interface_);
  ncclUniqueId id{};
  ticket.copy(id.internal, sizeof id.internal);
  // Only a communicator that does not block can be aborted safely.
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  const int first = static_cast<int>(endpoints_.size());
  for (const Member& member : members)
    endpoints_.push_back({member.stream, member.stream->device()});
  InGroup("connect the GPUs", [&] {
    for (size_t i = 0; i < members.size(); ++i) {
      Endpoint& endpoint = endpoints_[first + i];
      const OnDevice current(endpoint.device);
      CheckNccl(Nccl().join(&endpoint.communicator, count, id, members[i].rank, &config), "start");
    }
  });
  return first;
}

void NcclLinks::Enqueue(std::span<const Move> moves) {
  if (moves.empty()) return;
  for (const Move& move : moves) endpoints_[move.member].stream->Flush();
  InGroup("move rows", [&] {
    for (const auto& [member, peer, sends, bytes] : moves) {
      const cudaStream_t stream = endpoints_[member].stream->Flush();
      ncclComm_t own = endpoints_[member].communicator;
      CheckNccl(sends ? Nccl().send(bytes.data(), bytes.size(), ncclInt8, peer, own, stream)
                      : Nccl().receive(bytes.data(), bytes.size(), ncclInt8, peer, own, stream),
                "move rows");
    }
  });
}

// The calls are on their streams only once no communicator is still in progress.
void NcclLinks::InGroup(const char* action, FunctionRef<void()> calls) {
  if (failure_) failure_->Throw();
  if (aborted_) Fail(Code::kDevice, "NCCL was stopped when a GPU missed its deadline");
  // NCCL changes device and then changes back, which must be to one of ours.
  const OnDevice current(endpoints_[0].device);
  AbortOnFailure([&] {
    CheckNccl(Nccl().start_group(), action);
    try {
      calls();
    } catch (...) {
      Nccl().end_group();
      throw;
    }
    CheckNccl(Nccl().end_group(), action);
    for (const Clock::time_point deadline = Clock::now() + timeout_; !Settled(action);
         std::this_thread::yield()) {
      if (Clock::now() < deadline) continue;
      Fail(Code::kDevice, "NCCL did not {} within {} ms", action, Milliseconds(timeout_));
    }
  });
}

void NcclLinks::AbortOnFailure(FunctionRef<void()> calls) {
  try {
    calls();
  } catch (...) {
    failure_ = Failure::FromCurrentException();
    Abort();
    throw;
  }
}

bool NcclLinks::Settled(const char* action) const {
  bool settled = true;
  for (const Endpoint& endpoint : endpoints_) {
    ncclResult_t state = ncclSuccess;
    CheckNccl(Nccl().state(endpoint.communicator, &state), action);
    CheckNccl(state, action);
    settled = settled && state == ncclSuccess;
  }
  return settled;
}

void NcclLinks::ThrowIfFailed() {
  if (!aborted_) AbortOnFailure([&] { Settled("move rows"); });
}

// An abort may wait for the whole GPU, where another communicator's kernel could be waiting for
// its own abort. In one group, they are all told first.
void NcclLinks::Abort() noexcept {
  const auto joined = [](const Endpoint& endpoint) { return endpoint.communicator != nullptr; };
  if (std::exchange(aborted_, true) || std::ranges::none_of(endpoints_, joined)) return;
  const OnDevice current(endpoints_[0].device, std::nothrow);
  Nccl().start_group();
  for (const Endpoint& endpoint : endpoints_) {
    if (joined(endpoint)) Nccl().abort(endpoint.communicator);
  }
  Nccl().end_group();
}

}  // namespace mx::cuda
