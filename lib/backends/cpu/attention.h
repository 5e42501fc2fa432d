#pragma once

#include <cstdint>
#include <vector>

#include "backends/backend.h"
#include "backends/kv_layout.h"
#include "base/memory.h"
#include "base/thread_team.h"

namespace mx::cpu {

// A softmax is taken over each segment of positions, and those are merged in order. So threads can
// share one query's keys and still give the bits that one thread does.
constexpr int64_t kSegmentPositions = 8 * kPagePositions;

// For one query: a vector of sums, the highest score, and the weighted values.
constexpr int64_t SoftmaxFloats(int64_t padded_value_size) { return 32 + padded_value_size; }

struct AttentionCall {
  const AttentionShape& shape;
  KvLayout layout;
  int64_t layer;
  const AttentionInputs& in;
  Rows out;
};

// Some consecutive rows of a sequence, for one KV head and the query heads that share it.
struct AttentionTile {
  const SequenceRows* sequence;
  int64_t first;  // counted within the sequence's rows
  int64_t count;
  int64_t kv_head;
  int64_t first_key;  // starts a page
  int64_t end_key;
  // Set if the segments are attended to beforehand.
  float* done_segments = nullptr;
  int64_t segment_floats = 0;

  int64_t first_segment() const { return first_key / kSegmentPositions; }
  int64_t end_segment() const { return CeilDiv(end_key, kSegmentPositions); }
  float* DoneSegment(int64_t segment) const {
    return done_segments + (segment - first_segment()) * segment_floats;
  }
};

struct AttentionScratch {
  Buffer floats;
  Buffer values;
  std::vector<const void*> pointers;
};

class Attention {
 public:
  Attention(KvType kv_type, const Crew& crew)
      : kv_type_(kv_type), crew_(crew), scratch_(crew.size()) {}

  void Run(const AttentionShape& shape, int64_t layer, const AttentionInputs& in, Rows out);

 private:
  struct Segment {
    const AttentionTile* tile;
    int64_t index;
  };

  // Returns whether no tile reads what another stores.
  bool CutIntoTiles(const AttentionCall& call);
  // Returns false if the tiles keep the threads busy as they are.
  bool CutIntoSegments(const AttentionCall& call);

  KvType kv_type_;
  Crew crew_;
  std::vector<AttentionScratch> scratch_;
  std::vector<AttentionTile> tiles_;
  std::vector<Segment> segments_;
  Buffer done_segments_;
};

}  // namespace mx::cpu
