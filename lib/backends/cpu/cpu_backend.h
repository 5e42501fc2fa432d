#pragma once

#include <memory>

#include "backends/backend.h"
#include "base/memory.h"
#include "base/thread_team.h"

namespace mx::cpu {

// The crew's team and the budget must outlive the backend.
std::unique_ptr<Backend> MakeBackend(const Crew& crew, KvType kv_type, MemoryBudget& budget);

// What the backend would take, for estimates made before it exists.
int64_t MatrixBytes(const MatrixSource& source, WeightFormat format);
int64_t FeedForwardBytes(const FeedForwardSource& source, WeightFormat format);
int64_t KvPageBytes(const AttentionShape& shape, KvType kv_type);

}  // namespace mx::cpu
