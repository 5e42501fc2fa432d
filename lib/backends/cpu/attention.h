#pragma once

#include <cstdint>
#include <vector>

#include "backends/backend.h"
#include "base/memory.h"
#include "base/thread_team.h"

namespace mx::cpu {

// Where things are in a KV page. For each layer and KV head it holds the keys as
// [head_size][position], then the values as [position][padded head_size], so that both products of
// attention are the same kernel as a linear layer.
struct KvLayout {
  KvLayout(const AttentionShape& shape, KvType type);

  int64_t KeysAt(int64_t layer, int64_t head) const { return (layer * heads + head) * head_bytes; }
  int64_t ValuesAt(int64_t layer, int64_t head) const { return KeysAt(layer, head) + key_bytes; }

  KvType type;
  int64_t heads;
  int64_t value_bytes;
  int64_t padded_head_size;
  int64_t key_bytes;
  int64_t head_bytes;
  int64_t page_bytes;
};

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
