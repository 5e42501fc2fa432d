#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <span>
#include <vector>

#include "backends/cpu/expert_reader.h"
#include "backends/cpu/weights.h"
#include "backends/expert_device.h"
#include "base/memory.h"

namespace mx::cpu {

// Equal slots that each hold any one expert. They grow into the budget's free memory, all but the
// first can be given back, and the least used expert makes way. It is for one thread at a time.
class ExpertCache : Pinned {
 public:
  struct Slot;
  struct Entry final : Weights {
    ExpertSource source;
    Slot* slot = nullptr;
    // Its share of its layer's rows in recent passes, and in the one under way. Counting a pass
    // only at its end keeps a prompt, which touches every expert, from evicting those that it needs
    // next.
    double score = 0;
    double pending = 0;
  };
  struct Slot {
    MemoryBudget::Lease lease;
    Buffer memory;
    Entry* entry = nullptr;
    std::optional<PackedWeights> weights;
    ExpertReader::Job job;
    bool held = false;
    int64_t last_use = 0;
  };

  ExpertCache(std::span<const ExpertSource> experts, WeightFormat format, int64_t max_bytes,
              MemoryBudget& budget);

  static int64_t SlotBytes(std::span<const ExpertSource> experts, WeightFormat format);
  static int64_t ReaderBytes(std::span<const ExpertSource> experts);
  int64_t slot_bytes() const { return slot_bytes_; }
  ExpertReader& reader() { return reader_; }

  const Entry& Find(const ExpertSource& expert) const;
  Entry& Own(const Weights& expert) {
    return const_cast<Entry&>(static_cast<const Entry&>(expert));
  }

  // Takes the memory that the first slot and the reader need, if it has not yet.
  void Reserve();
  // Keeps the expert in a slot until Release, and starts reading it if it was in none. False if
  // every slot is held.
  bool Hold(Entry& entry);
  // An expert that has not been read whole is forgotten.
  void Release(Entry& entry);
  void EndPass();
  // Gives one slot back to the budget, if one can be spared.
  bool Shrink();
  int64_t IdleBytes() const;

 private:
  bool Grow();
  std::list<Slot>::iterator LeastUsed(std::list<Slot>::iterator first);

  WeightFormat format_;
  int64_t slot_bytes_;
  int64_t reader_bytes_;
  int64_t max_slots_;
  MemoryBudget& budget_;
  MemoryBudget::Lease reader_lease_;
  std::vector<Entry> entries_;
  std::list<Slot> slots_;
  int64_t uses_ = 0;
  // Asking the OS about memory is slow, so one refusal stands for the rest of a pass.
  bool may_grow_ = true;
  // Last, so that its threads have ended before the slots go.
  ExpertReader reader_;
};

}  // namespace mx::cpu
