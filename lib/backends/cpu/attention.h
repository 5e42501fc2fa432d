#pragma once

#include <cstdint>
#include <vector>

#include "backends/backend.h"
#include "base/memory.h"
#include "base/thread_team.h"

namespace mx::cpu {

// Some consecutive rows of a sequence, for one KV head and the query heads that share it.
struct AttentionTile {
  const SequenceRows* sequence;
  int64_t first;  // counted within the sequence's rows
  int64_t count;
  int64_t kv_head;
};

class Attention {
 public:
  Attention(KvType kv_type, const Crew& crew)
      : kv_type_(kv_type), crew_(crew), scratch_(crew.size()) {}

  void Run(const AttentionShape& shape, int64_t layer, const AttentionInputs& in, Rows out);

 private:
  struct Scratch {
    Buffer floats;
    std::vector<const void*> pointers;
  };

  KvType kv_type_;
  Crew crew_;
  std::vector<Scratch> scratch_;
  std::vector<AttentionTile> tiles_;
};

}  // namespace mx::cpu
