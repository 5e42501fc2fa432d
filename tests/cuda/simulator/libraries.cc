// Stand-ins for cuBLAS and NCCL, under NVIDIA's own declarations.
#include <algorithm>
#include <bit>
#include <cstring>
#include <memory>
#include <optional>
#include <span>

#include <cublas_v2.h>
#include <nccl.h>

#include "backends/cuda/runtime.h"
#include "cuda/simulator/machine.h"

using namespace mx::simulator;

struct cublasContext {
  int device;
  cudaStream_t stream = nullptr;
};

cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
  const Call call;
  if (Call::Fails()) return CUBLAS_STATUS_ALLOC_FAILED;
  ++TheControls().live_objects;
  *handle = new cublasContext{CurrentDevice()};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
  const Call call;
  if (handle->device != CurrentDevice()) Violation("cuBLAS was closed on the wrong GPU");
  --TheControls().live_objects;
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

const char* cublasGetStatusString(cublasStatus_t /*status*/) { return "simulated failure"; }

// Column-major: C = alpha op(A) op(B) + beta C, where C is not read if beta is 0.
cublasStatus_t cublasGemmStridedBatchedEx_64(
    cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int64_t m, int64_t n,
    int64_t k, const void* alpha, const void* a, cudaDataType a_type, int64_t lda,
    long long a_stride, const void* b, cudaDataType b_type, int64_t ldb, long long b_stride,
    const void* beta, void* c, cudaDataType c_type, int64_t ldc, long long c_stride, int64_t batch,
    cublasComputeType_t compute, cublasGemmAlgo_t /*algorithm*/) {
  const Call call;
  if (lda < (op_a == CUBLAS_OP_N ? m : k) || ldb < (op_b == CUBLAS_OP_N ? k : n) || ldc < m) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const bool rounds = compute == CUBLAS_COMPUTE_32F_FAST_TF32;
  if (a_type != b_type || c_type != CUDA_R_32F || (rounds && a_type != CUDA_R_32F)) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  if (handle->device != CurrentDevice() || !IsDeviceAddress(a) || !IsDeviceAddress(b) ||
      !IsDeviceAddress(c)) {
    Violation("cuBLAS was called on the wrong GPU, or with host memory");
  }
  if (Call::Fails()) return CUBLAS_STATUS_EXECUTION_FAILED;
  const auto read = [=](const void* matrix, int64_t index) {
    if (a_type == CUDA_R_16BF)
      return std::bit_cast<float>(uint32_t{static_cast<const uint16_t*>(matrix)[index]} << 16);
    return std::bit_cast<float>(static_cast<const uint32_t*>(matrix)[index] &
                                (rounds ? ~0x1FFFU : ~0U));
  };
  const float scale = *static_cast<const float*>(alpha);
  const float kept = *static_cast<const float*>(beta);
  Enqueue(handle->stream, [=] {
    for (int64_t item = 0; item < batch * n * m; ++item) {
      const int64_t i = item % m;
      const int64_t j = item / m % n;
      const int64_t p = item / m / n;
      float sum = 0;
      for (int64_t l = 0; l < k; ++l) {
        sum += read(a, p * a_stride + (op_a == CUBLAS_OP_N ? i + l * lda : l + i * lda)) *
               read(b, p * b_stride + (op_b == CUBLAS_OP_N ? l + j * ldb : j + l * ldb));
      }
      float& out = static_cast<float*>(c)[p * c_stride + i + j * ldc];
      out = scale * sum + (kept == 0 ? 0 : kept * out);
    }
    return true;
  });
  return CUBLAS_STATUS_SUCCESS;
}

namespace {

// All the ranks of one communicator.
struct Clique {
  std::map<int, std::thread::id> creators;
  // By sender and receiver. A send ends only when its message has been taken.
  std::map<std::pair<int, int>, std::deque<std::shared_ptr<std::vector<std::byte>>>> messages;
};

struct Membership {
  std::shared_ptr<Clique> clique;
  int rank;
  int count;
  int device;
  bool aborted = false;
};

struct Move {
  std::shared_ptr<Membership> member;
  int peer;
  bool sends;
  std::span<std::byte> bytes;
  cudaStream_t stream;
  bool started = false;
  std::weak_ptr<std::vector<std::byte>> sent = {};

  // Returns whether it has ended.
  bool Advance() {
    if (member->aborted) return true;
    auto& queue =
        member->clique
            ->messages[sends ? std::pair(member->rank, peer) : std::pair(peer, member->rank)];
    if (TheControls().links_stall) return false;
    if (sends && !std::exchange(started, true)) {
      sent =
          queue.emplace_back(std::make_shared<std::vector<std::byte>>(bytes.begin(), bytes.end()));
    }
    if (sends || started) return sent.expired();
    if (queue.empty()) return false;
    if (queue.front()->size() != bytes.size()) Violation("a send and its receive differ in size");
    std::copy_n(queue.front()->begin(), std::min(bytes.size(), queue.front()->size()),
                bytes.begin());
    TheControls().nccl_bytes += std::ssize(bytes);
    queue.pop_front();
    return started = true;
  }
};

std::map<std::string, std::weak_ptr<Clique>> cliques;
// For each thread that has made some, its communicators that are not aborted.
std::map<std::thread::id, int> open_communicators;
thread_local std::optional<std::thread::id> aborting;
thread_local bool in_group = false;
thread_local std::vector<Move> grouped;

}  // namespace

struct ncclComm {
  std::shared_ptr<Membership> member;
  // They reach their stream only when the communicator has been asked twice.
  std::vector<Move> in_progress = {};
  int polls = 0;
};

namespace {

thread_local std::vector<ncclComm_t> grouped_communicators;

ncclResult_t AddMove(const void* data, size_t count, ncclDataType_t type, int peer,
                     ncclComm_t communicator, cudaStream_t stream, bool sends) {
  const Call call;
  if (!in_group || type != ncclInt8 || !communicator->in_progress.empty() ||
      !IsDeviceAddress(data) || stream->device != communicator->member->device ||
      peer >= communicator->member->count) {
    Violation("a transfer is outside a group, or has the wrong memory, stream or peer");
    return ncclInvalidUsage;
  }
  grouped.push_back({communicator->member,
                     peer,
                     sends,
                     {static_cast<std::byte*>(const_cast<void*>(data)), count},
                     stream});
  grouped_communicators.push_back(communicator);
  return ncclSuccess;
}

// One thread that drives both ends must have them in one group, or it waits for itself.
bool IsUnmatched(const Move& move) {
  const auto between = [&](bool sends, int rank, int peer) {
    return std::ranges::count_if(grouped, [&](const Move& other) {
      return other.sends == sends && other.member->rank == rank && other.peer == peer;
    });
  };
  const auto& creators = move.member->clique->creators;
  return creators.at(move.peer) == creators.at(move.member->rank) &&
         between(move.sends, move.member->rank, move.peer) !=
             between(!move.sends, move.peer, move.member->rank);
}

}  // namespace

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  static std::atomic<int> count = 0;
  *id = {};
  std::to_string(++count).copy(id->internal, sizeof id->internal);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* communicator, int count, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  const Call call;
  if (config->blocking != 0) Violation("only communicators that do not block are simulated");
  if (Call::Fails()) return ncclSystemError;
  std::shared_ptr<Clique> clique = cliques[id.internal].lock();
  if (!clique) cliques[id.internal] = clique = std::make_shared<Clique>();
  clique->creators[rank] = std::this_thread::get_id();
  ++open_communicators[std::this_thread::get_id()];
  ++TheControls().live_objects;
  *communicator =
      new ncclComm{std::make_shared<Membership>(Membership{clique, rank, count, CurrentDevice()})};
  return ncclInProgress;
}

ncclResult_t ncclCommAbort(ncclComm_t communicator) {
  const Call call;
  if (!in_group) Violation("an abort outside a group may wait for another communicator");
  aborting = communicator->member->clique->creators.at(communicator->member->rank);
  --open_communicators[*aborting];
  communicator->member->aborted = true;
  --TheControls().live_objects;
  delete communicator;
  return ncclSuccess;
}

ncclResult_t ncclSend(const void* data, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t communicator, cudaStream_t stream) {
  return AddMove(data, count, type, peer, communicator, stream, /*sends=*/true);
}

ncclResult_t ncclRecv(void* data, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t communicator, cudaStream_t stream) {
  return AddMove(data, count, type, peer, communicator, stream, /*sends=*/false);
}

ncclResult_t ncclGroupStart() {
  in_group = true;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  const Call call;
  CurrentDevice();
  if (const auto owner = std::exchange(aborting, {}); owner && open_communicators[*owner] > 0) {
    Violation("an abort may wait for a communicator that its group left out");
  }
  TheControls().all_to_alls += grouped.empty() ? 0 : 1;
  const bool unmatched = std::ranges::any_of(grouped, IsUnmatched);
  if (unmatched) Violation("a send or a receive has no match in its group");
  for (size_t i = 0; i < grouped.size(); ++i) {
    grouped_communicators[i]->in_progress.push_back(grouped[i]);
    grouped_communicators[i]->polls = 0;
  }
  grouped.clear();
  grouped_communicators.clear();
  in_group = false;
  return unmatched ? ncclInvalidUsage : ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator, ncclResult_t* state) {
  const Call call;
  const bool connected =
      std::ssize(communicator->member->clique->creators) == communicator->member->count;
  *state = connected && ++communicator->polls > 1 ? ncclSuccess : ncclInProgress;
  if (*state == ncclSuccess && !communicator->in_progress.empty()) {
    const cudaStream_t stream = communicator->in_progress[0].stream;
    Enqueue(stream, [moves = std::exchange(communicator->in_progress, {})]() mutable {
      return std::ranges::count_if(moves, &Move::Advance) == std::ssize(moves);
    });
  } else if (*state == ncclSuccess && TheControls().links_fail) {
    *state = ncclRemoteError;
  }
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t /*result*/) { return "simulated failure"; }

const char* ncclGetLastError(ncclComm_t /*communicator*/) { return "simulated detail"; }

void* mx::cuda::FindNvidiaFunction(const std::string& /*library*/, const char* name) {
#define MX_ENTRY(function)                          \
  {                                                 \
    #function, reinterpret_cast<void*>(&(function)) \
  }
  static const std::map<std::string, void*> functions = {MX_ENTRY(cuCtxGetCurrent),
                                                         MX_ENTRY(cuCtxSetCurrent),
                                                         MX_ENTRY(cublasCreate_v2),
                                                         MX_ENTRY(cublasDestroy_v2),
                                                         MX_ENTRY(cublasSetStream_v2),
                                                         MX_ENTRY(cublasGetStatusString),
                                                         MX_ENTRY(cublasGemmStridedBatchedEx_64),
                                                         MX_ENTRY(ncclGetUniqueId),
                                                         MX_ENTRY(ncclCommInitRankConfig),
                                                         MX_ENTRY(ncclCommAbort),
                                                         MX_ENTRY(ncclSend),
                                                         MX_ENTRY(ncclRecv),
                                                         MX_ENTRY(ncclGroupStart),
                                                         MX_ENTRY(ncclGroupEnd),
                                                         MX_ENTRY(ncclCommGetAsyncError),
                                                         MX_ENTRY(ncclGetErrorString),
                                                         MX_ENTRY(ncclGetLastError)};
#undef MX_ENTRY
  return functions.at(name);
}
