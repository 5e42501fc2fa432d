// What a test can set and read in the simulated machine.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <vector>

namespace mx::simulator {

struct Controls {
  // Negative: there is no driver.
  std::atomic<int> devices = 8;
  std::atomic<int> major_version = 9;
  // The plugin has no code for the GPU; or only PTX, which is newer than the driver.
  std::atomic<bool> kernels_missing = false;
  std::atomic<bool> ptx_too_new = false;
  std::atomic<int64_t> memory_bytes = int64_t{1} << 30;

  // Counts down with each call that can fail, and fails the one that finds it at zero.
  std::atomic<int64_t> calls_until_failure = -1;
  // NCCL's transfers never end; and with the second, it reports an error as well.
  std::atomic<bool> links_stall = false;
  std::atomic<bool> links_fail = false;
  // No work on a GPU ends.
  std::atomic<bool> gpus_stall = false;
  // Warp shuffles give wrong values.
  std::atomic<bool> faulty_shuffles = false;

  std::atomic<int64_t> graph_launches = 0;
  std::atomic<int64_t> kernel_launches = 0;
  std::atomic<int64_t> host_waits = 0;
  std::atomic<int64_t> nccl_bytes = 0;
  std::atomic<int64_t> all_to_alls = 0;
  // A bit for each GPU that has a context.
  std::atomic<int> started_devices = 0;
  // Allocations, streams, events, graphs, handles and communicators.
  std::atomic<int64_t> live_objects = 0;
  // What would be undefined on a real GPU. Read it only while no model is running.
  std::vector<std::string> violations;
};

}  // namespace mx::simulator

extern "C" __attribute__((visibility("default"))) mx::simulator::Controls* mx_simulator_controls();
