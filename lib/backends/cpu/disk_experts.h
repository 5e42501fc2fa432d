#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "backends/expert_device.h"
#include "base/memory.h"
#include "base/thread_team.h"

namespace mx::cpu {

// The `disk` device: experts stay in the checkpoint, are read through a cache of at most
// `cache_bytes` when they are chosen, and run on `crew`. `experts` are all the model's, in order.
std::unique_ptr<ExpertDevice> MakeDiskDevice(std::span<const ExpertSource> experts,
                                             WeightFormat format, int64_t cache_bytes,
                                             const Crew& crew, MemoryBudget& budget);

// What it takes with the smallest cache.
int64_t LeastDiskMemory(std::span<const ExpertSource> experts, WeightFormat format);

}  // namespace mx::cpu
