// The simulator notices each kind of mistake that it is there for.
#include <gmock/gmock.h>
#include <nccl.h>

#include "backends/cuda/stream.h"
#include "cuda/simulator/builtins.h"
#include "cuda/simulator/machine.h"

namespace mx::simulator {
namespace {

class Simulator : public testing::Test {
 protected:
  static int* Allocate() {
    void* memory = nullptr;
    EXPECT_EQ(cudaMalloc(&memory, 256), cudaSuccess);
    return static_cast<int*>(memory);
  }

  static cudaStream_t NewStream() {
    cudaStream_t stream = nullptr;
    EXPECT_EQ(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cudaSuccess);
    return stream;
  }

  static void Run(void (*kernel)(int* const&), int* memory, cudaStream_t stream) {
    std::array<int*, cuda::kMaxArgumentBytes / 8> fields = {memory};
    void* arguments = static_cast<void*>(fields.data());
    ASSERT_EQ(cudaLaunchKernel(reinterpret_cast<void*>(kernel), 1, 64, &arguments, 0, stream),
              cudaSuccess);
    ASSERT_EQ(cudaStreamSynchronize(stream), cudaSuccess);
  }

  static void Fill(int* const& memory) { memory[threadIdx.x] = 7; }

  static void ExpectViolation(const std::string& part) {
    EXPECT_THAT(std::exchange(TheControls().violations, {}),
                testing::Contains(testing::HasSubstr(part)));
  }

  void SetUp() override { cudaSetDevice(0); }
};

TEST_F(Simulator, TakesSoundWork) {
  int* memory = Allocate();
  Run(Fill, memory, NewStream());
  int last = 0;
  cudaMemcpyAsync(&last, memory + 63, sizeof last, cudaMemcpyDeviceToHost, NewStream());
  EXPECT_EQ(last, 7);
  EXPECT_THAT(TheControls().violations, testing::IsEmpty());
}

TEST_F(Simulator, NoticesTheWrongMemory) {
  int* memory = Allocate();
  Run(Fill, memory + 1, NewStream());
  ExpectViolation("past an allocation's end");
  std::array<int, 64> host{};
  Run(Fill, host.data(), NewStream());
  ExpectViolation("host memory");
  *static_cast<volatile int*>(Allocate()) = 1;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  ExpectViolation("the host used");
  cudaSetDevice(1);
  Run(Fill, memory, NewStream());
  ExpectViolation("another's memory");
  cudaFree(memory);
  Run(Fill, memory, NewStream());
  ExpectViolation("freed");
}

TEST_F(Simulator, NoticesACallWithNoGpuChosen) {
  int* memory = Allocate();
  cuCtxSetCurrent(nullptr);
  cudaFree(memory);
  ExpectViolation("nobody had chosen");
}

TEST_F(Simulator, NoticesAWaitWithNoDeadline) {
  int* memory = Allocate();
  const cudaStream_t stream = NewStream();
  const int value = 0;
  cudaMemsetAsync(memory, 0, 256, stream);
  cudaMemcpyAsync(memory, &value, sizeof value, cudaMemcpyHostToDevice, stream);
  ExpectViolation("pageable");
  TheControls().gpus_stall = true;
  cudaFree(Allocate());
  TheControls().gpus_stall = false;
  cudaStreamSynchronize(stream);
  ExpectViolation("to free memory");
}

TEST_F(Simulator, NoticesAnUnorderedUse) {
  int* memory = Allocate();
  const cudaStream_t other = NewStream();
  cudaMemsetAsync(memory, 0, 256, other);
  Run(Fill, memory, NewStream());
  cudaStreamSynchronize(other);
  ExpectViolation("no set order");
}

TEST_F(Simulator, ShowsAMissingBarrier) {
  int* memory = Allocate();
  const auto pass_on = [](int* const& out) {
    __shared__ int turn;
    if (threadIdx.x == 0) turn = out[0] + 1;
    if (threadIdx.x == 32) out[1] = turn;
  };
  const cudaStream_t stream = NewStream();
  int stale = 0;
  for (int round = 0; round < 20; ++round) {
    std::array<int, 2> values = {round, 0};
    cudaMemcpyAsync(memory, values.data(), sizeof values, cudaMemcpyHostToDevice, stream);
    Run(pass_on, memory, stream);
    cudaMemcpyAsync(values.data(), memory, sizeof values, cudaMemcpyDeviceToHost, stream);
    stale += values[1] != round + 1 ? 1 : 0;
  }
  EXPECT_GT(stale, 0);
  EXPECT_LT(stale, 20);
}

TEST_F(Simulator, NoticesDivergence) {
  Run(
      [](int* const&) {
        if (threadIdx.x < 40) __syncthreads();
      },
      nullptr, NewStream());
  ExpectViolation("barrier");
  Run(
      [](int* const&) {
        if (threadIdx.x < 5) __shfl_xor_sync(~0U, 1, 1);
      },
      nullptr, NewStream());
  ExpectViolation("shuffle");
}

TEST_F(Simulator, NoticesWhatCaptureForbids) {
  const cudaStream_t stream = NewStream();
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal);
  EXPECT_EQ(cudaStreamSynchronize(stream), cudaErrorStreamCaptureUnsupported);
  cudaGraph_t graph = nullptr;
  EXPECT_EQ(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureInvalidated);
  ExpectViolation("during a graph capture");
}

TEST_F(Simulator, NoticesAnUnmatchedSendAndALoneAbort) {
  ncclUniqueId id;
  ncclGetUniqueId(&id);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  std::array<ncclComm_t, 2> communicators{};
  for (int rank : {1, 0}) {
    cudaSetDevice(rank);
    ncclCommInitRankConfig(&communicators[rank], 2, id, rank, &config);
  }
  ncclGroupStart();
  ncclSend(Allocate(), 256, ncclInt8, 1, communicators[0], NewStream());
  EXPECT_EQ(ncclGroupEnd(), ncclInvalidUsage);
  ExpectViolation("no match");
  ncclGroupStart();
  ncclCommAbort(communicators[0]);
  ncclGroupEnd();
  ExpectViolation("left out");
  ncclCommAbort(communicators[1]);
  ExpectViolation("outside a group");
}

}  // namespace
}  // namespace mx::simulator
