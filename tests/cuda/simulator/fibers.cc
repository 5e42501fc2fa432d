// Fortified longjmp refuses to jump between stacks.
#undef _FORTIFY_SOURCE

#include <ucontext.h>

#include <array>
#include <csetjmp>
#include <memory>
#include <numeric>
#include <random>

#include "cuda/simulator/builtins.h"
#include "cuda/simulator/machine.h"

uint3 threadIdx;
uint3 blockIdx;
// NOLINTBEGIN(bugprone-throwing-static-initialization): it only stores three numbers
dim3 blockDim;
dim3 gridDim;
// NOLINTEND(bugprone-throwing-static-initialization)

namespace mx::simulator {
namespace {

constexpr unsigned kWarpSize = 32;

enum class State : uint8_t { kReady, kAtShuffle, kAtBarrier, kDone };

// Switching is by _longjmp, since swapcontext makes a system call each time.
struct Fiber {
  std::jmp_buf place;
  State state = State::kDone;
  float offered = 0;
  int gap = 0;
  float received = 0;
  std::array<std::byte, 64 << 10> stack;
};

std::vector<std::unique_ptr<Fiber>> fibers;
std::jmp_buf scheduler;
const std::function<void()>* running_kernel = nullptr;
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it only stores its seed
std::minstd_rand order(1);

void Yield(State state) {
  Fiber& self = *fibers[threadIdx.x];
  self.state = state;
  if (_setjmp(self.place) == 0) _longjmp(scheduler, 1);
}

[[gnu::noinline]] void Resume(unsigned thread) {
  threadIdx = {thread, 0, 0};
  if (_setjmp(scheduler) == 0) _longjmp(fibers[thread]->place, 1);
}

void FiberMain() {
  while (true) {
    Yield(State::kDone);
    (*running_kernel)();
  }
}

[[gnu::noinline]] void AddFiber() {
  threadIdx.x = fibers.size();
  Fiber& fiber = *fibers.emplace_back(new Fiber);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = fiber.stack.data(), .ss_flags = 0, .ss_size = fiber.stack.size()};
  makecontext(&context, FiberMain, 0);
  if (_setjmp(scheduler) == 0) setcontext(&context);
}

// Runs a warp until all its lanes have ended or are at a barrier. Returns whether any is.
bool RunWarp(unsigned first) {
  while (true) {
    // An odd stride visits every lane.
    const unsigned start = order();
    const unsigned stride = order() | 1;
    std::array<unsigned, 4> in_state{};
    for (unsigned i = 0; i < kWarpSize; ++i) {
      const unsigned thread = first + (start + i * stride) % kWarpSize;
      if (fibers[thread]->state != State::kDone) Resume(thread);
      ++in_state[static_cast<size_t>(fibers[thread]->state)];
    }
    const unsigned shuffling = in_state[static_cast<size_t>(State::kAtShuffle)];
    if (shuffling == 0) return in_state[static_cast<size_t>(State::kAtBarrier)] > 0;
    if (shuffling != kWarpSize) Violation("only some lanes of a warp reached a shuffle");
    for (unsigned thread = first; thread < first + kWarpSize; ++thread) {
      fibers[thread]->received = fibers[thread ^ fibers[thread]->gap]->offered;
    }
  }
}

void RunBlock(std::vector<unsigned>& warps) {
  for (unsigned thread = 0; thread < blockDim.x; ++thread) fibers[thread]->state = State::kReady;
  for (bool at_barrier = true; at_barrier;) {
    std::ranges::shuffle(warps, order);
    at_barrier = false;
    for (const unsigned warp : warps) at_barrier = RunWarp(warp * kWarpSize) || at_barrier;
    const auto ended = [](const auto& fiber) { return fiber->state == State::kDone; };
    if (at_barrier && std::any_of(fibers.begin(), fibers.begin() + blockDim.x, ended)) {
      Violation("only some threads of a block reached a barrier");
    }
  }
}

}  // namespace

void RunGrid(dim3 grid, dim3 block, const std::function<void()>& kernel) {
  if (block.x % kWarpSize != 0 || block.y * block.z != 1)
    return Violation("a block is not whole warps in x");
  while (fibers.size() < block.x) AddFiber();
  gridDim = grid;
  blockDim = block;
  running_kernel = &kernel;
  std::vector<unsigned> warps(block.x / kWarpSize);
  std::vector<unsigned> blocks(size_t{grid.x} * grid.y * grid.z);
  std::iota(warps.begin(), warps.end(), 0);
  std::iota(blocks.begin(), blocks.end(), 0);
  std::ranges::shuffle(blocks, order);
  for (const unsigned index : blocks) {
    blockIdx = {index % grid.x, index / grid.x % grid.y, index / grid.x / grid.y};
    RunBlock(warps);
  }
}

}  // namespace mx::simulator

// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names
void __syncthreads() { mx::simulator::Yield(mx::simulator::State::kAtBarrier); }

float __shfl_xor_sync(unsigned /*lanes*/, float value, int gap) {
  using namespace mx::simulator;
  Fiber& self = *fibers[threadIdx.x];
  self.offered = value;
  self.gap = gap;
  Yield(State::kAtShuffle);
  return TheControls().faulty_shuffles ? value : self.received;
}
// NOLINTEND(bugprone-reserved-identifier)
