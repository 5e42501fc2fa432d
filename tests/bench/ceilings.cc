// How fast THREADS threads can read memory and multiply, with nothing else to do: ceilings THREADS
#include <algorithm>
#include <atomic>
#include <cstring>
#include <iostream>
#include <string>

#include <nlohmann/json.hpp>

#include "base/memory.h"
#include "base/thread.h"
#include "base/thread_team.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bench/ceilings.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/quantized-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mx::cpu::HWY_NAMESPACE {

constexpr int kChains = 12;
constexpr int64_t kRounds = 10'000'000;

template <class T>
HWY_INLINE void Keep(T& value) {
  asm volatile("" : "+m"(value));
}

// Each returns how much it did.
int64_t Read(const std::byte* data, int64_t bytes, int streams, int64_t prefetch_distance) {
  Floats seen = Splat(0);
  const int64_t length = bytes / streams;
  for (int64_t at = 0; at < length; at += 64) {
    for (const std::byte* line = data + at; line < data + bytes; line += length) {
      __builtin_prefetch(line + prefetch_distance);
      seen = hn::Or(seen, Load(reinterpret_cast<const float*>(line)));
    }
  }
  Keep(seen);
  return bytes;
}

template <class Vector, class Step>
HWY_INLINE int64_t Repeat(Vector start, Step step) {
  Vector sums[kChains];
  for (Vector& sum : sums) {
    Keep(start);
    sum = start;
  }
  for (int64_t round = 0; round < kRounds; ++round) {
    MX_UNROLL
    for (Vector& sum : sums) sum = step(sum, start);
  }
  MX_UNROLL
  for (Vector sum : sums) Keep(sum);
  return kRounds * kChains * kLanes;
}

int64_t MultiplyBytes() {
  int64_t done = 0;
  WithDot([&]<class Dot>(Dot) HWY_ATTR {
    done = 4 * Repeat(hn::Set(kInts, 1), [](Ints sum, Ints term) HWY_ATTR {
             // Where the product is an instruction of its own, it must not be loop-invariant.
             return Dot::template Of<4>::Add(sum, sum, term);
           });
  });
  return done;
}

int64_t MultiplyFloats() {
  return Repeat(Splat(0),
                [](Floats sum, Floats term) HWY_ATTR { return hn::MulAdd(sum, term, term); });
}

}  // namespace mx::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mx::cpu {
namespace {

HWY_EXPORT(Read);
HWY_EXPORT(MultiplyBytes);
HWY_EXPORT(MultiplyFloats);

// Per second, when each thread does job(its number).
double RateOf(const Crew& crew, FunctionRef<int64_t(int64_t)> job) {
  std::atomic<int64_t> done = 0;
  const Clock::time_point start = Clock::now();
  crew.ParallelFor(crew.size(), 1, [&](int64_t part, int64_t, int) { done += job(part); });
  return static_cast<double>(done) / SecondsSince(start);
}

double ReadRate(const Crew& crew) {
  constexpr int64_t kPasses = 3;
  const int64_t share = RoundUp((int64_t{1} << 30) / crew.size(), 4096);
  const Buffer memory(share * crew.size());
  std::memset(memory.data(), 1, memory.size());
  double best = 0;
  for (const int streams : {1, 2, 4}) {
    for (const int64_t distance : {0, 4096 / streams}) {
      best = std::max(best, RateOf(crew, [&](int64_t part) {
                        int64_t bytes = 0;
                        for (int64_t pass = 0; pass < kPasses; ++pass) {
                          bytes += HWY_DYNAMIC_DISPATCH(Read)(memory.data() + part * share, share,
                                                              streams, distance);
                        }
                        return bytes;
                      }));
    }
  }
  return best;
}

nlohmann::json Measure(int threads) {
  InstructionSet();
  ThreadTeam team(threads);
  const Crew crew(team);
  return {{"bytes_read", ReadRate(crew)},
          {"byte_products",
           RateOf(crew, [](int64_t) { return HWY_DYNAMIC_DISPATCH(MultiplyBytes)(); })},
          {"float_products",
           RateOf(crew, [](int64_t) { return HWY_DYNAMIC_DISPATCH(MultiplyFloats)(); })}};
}

}  // namespace
}  // namespace mx::cpu

int main(int argc, char** argv) try {
  std::cout << mx::cpu::Measure(argc > 1 ? std::stoi(argv[1]) : 1) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
#endif
