#include "backends/cuda/nccl_group.h"

#include <mutex>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/library.h"

namespace mx::cuda {
namespace {

#define MX_FIND(name) reinterpret_cast<decltype(&::name)>(FindNvidiaFunction("libnccl.so.2", #name))

struct NcclFunctions {
  decltype(&ncclGetUniqueId) new_id = MX_FIND(ncclGetUniqueId);
  decltype(&ncclCommInitRankConfig) join = MX_FIND(ncclCommInitRankConfig);
  decltype(&ncclCommGetAsyncError) state = MX_FIND(ncclCommGetAsyncError);
  decltype(&ncclCommAbort) abort = MX_FIND(ncclCommAbort);
  decltype(&ncclGroupStart) start_group = MX_FIND(ncclGroupStart);
  decltype(&ncclGroupEnd) end_group = MX_FIND(ncclGroupEnd);
  decltype(&ncclSend) send = MX_FIND(ncclSend);
  decltype(&ncclRecv) receive = MX_FIND(ncclRecv);
  decltype(&ncclGetErrorString) describe = MX_FIND(ncclGetErrorString);
};

#undef MX_FIND

const NcclFunctions& Nccl() {
  static const NcclFunctions functions;
  return functions;
}

void CheckNccl(ncclResult_t result, const char* action) {
  if (result == ncclSuccess || result == ncclInProgress) return;
  Fail(Code::kDevice, "NCCL failed to ", action, ": ", Nccl().describe(result));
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

std::string NcclGroup::NewTicket(const std::string& network_interface) {
  const NcclInterface interface(network_interface);
  ncclUniqueId id;
  CheckNccl(Nccl().new_id(&id), "start");
  return {id.internal, sizeof id.internal};
}

NcclGroup::NcclGroup(const std::string& ticket, std::vector<Member> members, int count,
                     const std::string& network_interface, Clock::duration timeout)
    : members_(std::move(members)), communicators_(members_.size()), timeout_(timeout) {
  const NcclInterface interface(network_interface);
  ncclUniqueId id{};
  ticket.copy(id.internal, sizeof id.internal);
  // Only a communicator that does not block can be aborted safely.
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  InGroup("connect the GPUs", [&] {
    for (size_t i = 0; i < members_.size(); ++i) {
      const OnDevice current(members_[i].stream->device());
      CheckNccl(Nccl().join(&communicators_[i], count, id, members_[i].rank, &config), "start");
    }
  });
}

void NcclGroup::Enqueue(std::span<const Move> moves) {
  if (failure_) failure_->Throw();
  if (moves.empty()) return;
  for (const Move& move : moves) members_[move.member].stream->Flush();
  InGroup("move rows", [&] {
    for (const auto& [member, peer, sends, bytes] : moves) {
      const cudaStream_t stream = members_[member].stream->Flush();
      ncclComm_t own = communicators_[member];
      CheckNccl(sends ? Nccl().send(bytes.data(), bytes.size(), ncclInt8, peer, own, stream)
                      : Nccl().receive(bytes.data(), bytes.size(), ncclInt8, peer, own, stream),
                "move rows");
    }
  });
}

// The calls are on their streams only once no communicator is still in progress.
void NcclGroup::InGroup(const char* action, FunctionRef<void()> calls) {
  try {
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
      Fail(Code::kDevice, "NCCL did not ", action, " within ", Milliseconds(timeout_), " ms");
    }
  } catch (...) {
    failure_ = Failure::FromCurrentException();
    Abort();
    throw;
  }
}

bool NcclGroup::Settled(const char* action) const {
  bool settled = true;
  for (ncclComm_t communicator : communicators_) {
    ncclResult_t state = ncclSuccess;
    CheckNccl(Nccl().state(communicator, &state), action);
    CheckNccl(state, action);
    settled = settled && state == ncclSuccess;
  }
  return settled;
}

void NcclGroup::ThrowIfNewlyFailed() {
  if (failure_) return;
  try {
    Settled("move rows");
  } catch (...) {
    failure_ = Failure::FromCurrentException();
    Abort();
    throw;
  }
}

void NcclGroup::Abort() noexcept {
  if (!failure_) failure_.emplace(Code::kDevice);
  for (ncclComm_t& communicator : communicators_) {
    if (communicator != nullptr) Nccl().abort(std::exchange(communicator, nullptr));
  }
}

}  // namespace mx::cuda
