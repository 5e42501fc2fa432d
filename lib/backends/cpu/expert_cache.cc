#include "backends/cpu/expert_cache.h"

#include <algorithm>
#include <ranges>
#include <tuple>
#include <utility>

#include "backends/cpu/cpu_backend.h"

namespace mx::cpu {
namespace {

// A use counts half after about 20 more passes.
constexpr double kDecay = 0.965;

}  // namespace

ExpertCache::ExpertCache(std::span<const ExpertSource> experts, WeightFormat format,
                         int64_t max_bytes, MemoryBudget& budget)
    : format_(format),
      slot_bytes_(SlotBytes(experts, format)),
      reader_bytes_(ReaderBytes(experts)),
      max_slots_(max_bytes / std::max<int64_t>(slot_bytes_, 1)),
      budget_(budget),
      entries_(experts.size()) {
  for (size_t i = 0; i < experts.size(); ++i) entries_[i].source = experts[i];
}

int64_t ExpertCache::SlotBytes(std::span<const ExpertSource> experts, WeightFormat format) {
  int64_t largest = 0;
  for (const ExpertSource& expert : experts)
    largest = std::max(largest, FeedForwardBytes(expert.matrices, format));
  return largest;
}

int64_t ExpertCache::ReaderBytes(std::span<const ExpertSource> experts) {
  int64_t largest = 0;
  for (const ExpertSource& expert : experts)
    largest = std::max(largest, ExpertReader::BytesFor(expert.matrices));
  return largest;
}

const ExpertCache::Entry& ExpertCache::Find(const ExpertSource& expert) const {
  const auto place = [](const ExpertSource& source) {
    return std::pair(source.layer, source.index);
  };
  return *std::ranges::lower_bound(entries_, place(expert), {},
                                   [&](const Entry& entry) { return place(entry.source); });
}

void ExpertCache::Reserve() {
  if (!slots_.empty()) return;
  reader_lease_ = budget_.Take(reader_bytes_, "reading experts from disk");
  Slot first;
  first.lease = budget_.Take(slot_bytes_, "an expert from disk");
  first.memory = Buffer(slot_bytes_);
  slots_.push_back(std::move(first));
}

bool ExpertCache::Grow() {
  if (std::ssize(slots_) >= max_slots_) return false;
  Slot slot;
  slot.lease = budget_.TakeIfSpare(slot_bytes_);
  if (!slot.lease) return false;
  slot.memory = Buffer(slot_bytes_);
  slots_.push_back(std::move(slot));
  return true;
}

// Among equals it is the last one used, whose layer is the longest in coming round again.
std::list<ExpertCache::Slot>::iterator ExpertCache::LeastUsed(std::list<Slot>::iterator first) {
  const auto least = std::ranges::min_element(first, slots_.end(), {}, [](const Slot& slot) {
    return std::tuple(slot.held, slot.entry != nullptr ? slot.entry->score : -1, -slot.last_use);
  });
  return least == slots_.end() || least->held ? slots_.end() : least;
}

bool ExpertCache::Hold(Entry& entry) {
  if (entry.slot == nullptr) {
    auto slot = LeastUsed(slots_.begin());
    if (may_grow_ && (slot == slots_.end() || slot->entry != nullptr)) {
      may_grow_ = Grow();
      if (may_grow_) slot = std::prev(slots_.end());
    }
    if (slot == slots_.end()) return false;
    if (slot->entry != nullptr) std::exchange(slot->entry, nullptr)->slot = nullptr;
    try {
      reader_.Start(slot->job, entry.source.matrices,
                    slot->weights.emplace(entry.source.matrices, format_, slot->memory.data()));
    } catch (...) {
      reader_.Cancel(slot->job);
      throw;
    }
    slot->entry = &entry;
    entry.slot = &*slot;
  }
  entry.slot->held = true;
  entry.slot->last_use = ++uses_;
  return true;
}

void ExpertCache::Release(Entry& entry) {
  if (entry.slot == nullptr) return;
  entry.slot->held = false;
  if (!reader_.Cancel(entry.slot->job)) std::exchange(entry.slot, nullptr)->entry = nullptr;
}

void ExpertCache::EndPass() {
  for (Entry& entry : entries_)
    entry.score = entry.score * kDecay + std::exchange(entry.pending, 0);
  may_grow_ = true;
}

int64_t ExpertCache::IdleBytes() const {
  return slot_bytes_ * std::ranges::count(slots_ | std::views::drop(1), false, &Slot::held);
}

bool ExpertCache::Shrink() {
  if (slots_.empty()) return false;
  const auto slot = LeastUsed(std::next(slots_.begin()));
  if (slot == slots_.end()) return false;
  if (slot->entry != nullptr) slot->entry->slot = nullptr;
  slots_.erase(slot);
  return true;
}

}  // namespace mx::cpu
