// How long mx_set_expert_map holds up another thread's steps: swap_bench MODEL
//
// One thread decodes while another moves an expert of every layer off the CPU and back, which
// frees it, then reads and quantises it again. A step is held up for as long as its thread is
// not running.
#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <ctime>
#include <future>
#include <iostream>
#include <print>
#include <vector>

#include <mx/backend.h>
#include <mx/mx.hpp>

namespace {

// The example plugin, less its arithmetic, which would hide everything else.
const mx_backend& IdlePlugin() {
  static mx_backend table = *mx_backend_entry(MX_BACKEND_VERSION);
  table.wait = [](void*, double*, mx_backend_error*) { return 0; };
  return table;
}

double Milliseconds(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return static_cast<double>(now.tv_sec) * 1e3 + static_cast<double>(now.tv_nsec) / 1e6;
}

// Times that this thread has given up its core, as opposed to losing it to another process.
int64_t Sleeps() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nvcsw;
}

void Report(const char* name, std::vector<double> values) {
  std::ranges::sort(values);
  std::println("  {} ms: median {:.3g}, 99% {:.3g}, 99.9% {:.3g}, worst {:.3g}", name,
               values[values.size() / 2], values[values.size() * 99 / 100],
               values[values.size() * 999 / 1000], values.back());
}

void TimeSteps(const mx::Model& model) {
  constexpr int kSteps = 3000;
  constexpr int kContext = 500;
  std::vector<double> whole;
  std::vector<double> held_up;
  std::vector<double> blocked;
  mx::Session session(model);
  for (int32_t step = 0; step < kSteps; ++step) {
    session.Rewind(step % kContext);
    session.Append(std::vector{step % 256});
    const int64_t sleeps = Sleeps();
    const double start = Milliseconds(CLOCK_MONOTONIC);
    const double running = Milliseconds(CLOCK_THREAD_CPUTIME_ID);
    session.Step();
    const double ran = Milliseconds(CLOCK_THREAD_CPUTIME_ID) - running;
    whole.push_back(Milliseconds(CLOCK_MONOTONIC) - start);
    held_up.push_back(whole.back() - ran);
    blocked.push_back(Sleeps() > sleeps ? held_up.back() : 0);
  }
  Report("step", whole);
  Report("held up", held_up);
  Report("held up in steps that waited for something", blocked);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("usage: swap_bench MODEL");
  mx::RegisterBackend(IdlePlugin());
  mx::ExpertMap home;
  mx::ExpertMap away;
  for (mx::ExpertMap* map : {&home, &away}) map->Place({}, {}, "cpu:0");
  away.Place({}, {{0}}, "example:0");
  mx_model_options options = MX_INIT(mx_model_options);
  options.weights = MX_WEIGHTS_Q4;
  options.threads = 1;
  options.devices = "cpu:0,example:0";
  options.expert_map = home.get();
  const mx::Model model(argv[1], options);

  // With no swaps this thread only spins, so the machine's other work meets the same busy cores.
  for (const bool swapping : {false, true}) {
    std::future<void> stepping = std::async(std::launch::async, TimeSteps, std::cref(model));
    int swaps = 0;
    while (stepping.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
      if (swapping) model.SetExpertMap(swaps++ % 2 == 0 ? away : home);
    }
    stepping.get();
    std::println("  during {} swaps\n", swaps);
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
