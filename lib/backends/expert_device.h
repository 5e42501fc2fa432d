#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "backends/types.h"
#include "base/pinned.h"

namespace mx {

constexpr std::string_view kDisk = "disk";

struct DeviceInfo {
  std::string name;
  std::string kind;
  // How much it can hold in experts.
  int64_t memory_bytes = 0;
  // In CPU threads' worth.
  double speed = 1;
  // Whether Wait does the work, so that it must come before waiting for any other device.
  bool works_in_wait = false;
  // A GPU takes rows in the backend's memory, and is filled first. Others take host memory.
  bool is_gpu = false;
  // The GPU that the backend runs on. Its experts are weights of that backend too.
  bool has_trunk = false;
  // Negative for a device of this process.
  int remote_rank = -1;
  // Experts go here only if a map says so, since not all would fit in memory.
  bool by_map_only = false;
};

struct ExpertSource {
  int64_t layer = 0;  // its number in the model
  int64_t index = 0;
  FeedForwardSource matrices;
};

// Runs one expert on some input rows, writing one output row for each from `first_output` on.
struct ExpertTask {
  const Weights* expert = nullptr;
  std::span<const int32_t> input_rows;
  int64_t first_output = 0;
};

struct CacheCounts {
  int64_t hits = 0;
  int64_t misses = 0;
  int64_t bytes_read = 0;

  void operator+=(const CacheCounts& more) {
    hits += more.hits;
    misses += more.misses;
    bytes_read += more.bytes_read;
  }
};

// Somewhere that experts live and run.
class ExpertDevice : Pinned {
 public:
  virtual ~ExpertDevice() = default;

  const DeviceInfo& info() const { return info_; }
  void CapMemory(int64_t bytes) { info_.memory_bytes = std::min(info_.memory_bytes, bytes); }
  void FillByMapOnly() { info_.by_map_only = true; }

  // The memory that this expert would take here; negative if the device cannot run it.
  virtual int64_t Footprint(const ExpertSource& expert) const = 0;

  // One result for each expert; dropping it evicts the expert. If `live`, another thread may be
  // submitting meanwhile, and must not be held up.
  virtual std::vector<std::shared_ptr<const Weights>> Load(std::span<const ExpertSource> experts,
                                                           bool live, LoadProgress progress) = 0;

  // Starts the tasks, whose outputs are unweighted. Unless this throws, Wait must follow, and the
  // arguments must last until then.
  virtual void Submit(Rows in, std::span<const ExpertTask> tasks, Rows out) = 0;
  // Devices that share a link may hold their tasks back until this or Wait, to send them together.
  virtual void Start() noexcept {}
  // Returns the seconds that the device worked.
  virtual double Wait() = 0;
  // Since the last call.
  virtual CacheCounts TakeCacheCounts() { return {}; }

 protected:
  explicit ExpertDevice(DeviceInfo info) : info_(std::move(info)) {}

 private:
  DeviceInfo info_;
};

}  // namespace mx
