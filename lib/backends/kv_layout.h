#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "backends/backend.h"
#include "backends/encoding.h"
#include "base/arithmetic.h"

namespace mx {

// Where things are in a KV page, on every backend and in snapshots.
//
// For each layer and KV head it holds the keys as [head_size][position], then the values as
// [position][padded_value_size], so that neighbouring lanes read neighbouring numbers in both
// products of attention. With q8, each key's scale follows as F32, and then each value's.
// Latent attention has the keys alone, and never in q8.
//
// A few channels of keys are far larger than the rest. So with q8, each whole block of 32 in a key
// is divided by 32 and mixed by the Hadamard transform, and mixing the query too undoes that.
struct KvLayout {
  KvLayout(const AttentionShape& shape, KvType wanted)
      : type(wanted == KvType::kQ8 && shape.latent_size > 0 ? KvType::kF16 : wanted),
        heads(shape.kv_heads),
        number_bytes(type == KvType::kQ8 ? 1 : (type == KvType::kF16 ? 2 : 4)),
        padded_value_size(RoundUp(shape.value_size(), 16)),
        values_offset(shape.head_size * kPagePositions * number_bytes),
        scales_offset(values_offset + (shape.latent_size > 0
                                           ? 0
                                           : padded_value_size * kPagePositions * number_bytes)),
        head_bytes(scales_offset + (type == KvType::kQ8 ? 2 * kPagePositions * kScaleBytes : 0)),
        page_bytes(shape.layers * heads * head_bytes) {}

  int64_t HeadAt(int64_t layer, int64_t head) const { return (layer * heads + head) * head_bytes; }

  // Zeroes all but the first `kept` positions of a page in host memory.
  void ClearFrom(int64_t kept, std::byte* page) const {
    const auto clear = [kept](std::byte* from, const std::byte* to, int64_t position_bytes) {
      for (; from < to; from += kPagePositions * position_bytes) {
        std::fill(from + kept * position_bytes, from + kPagePositions * position_bytes,
                  std::byte());
      }
    };
    for (std::byte* head = page; head < page + page_bytes; head += head_bytes) {
      clear(head, head + values_offset, number_bytes);
      clear(head + values_offset, head + scales_offset, padded_value_size * number_bytes);
      clear(head + scales_offset, head + head_bytes, kScaleBytes);
    }
  }

  static constexpr int64_t kScaleBytes = sizeof(float);

  KvType type;
  int64_t heads;
  int64_t number_bytes;
  int64_t padded_value_size;
  int64_t values_offset;
  int64_t scales_offset;
  int64_t head_bytes;
  int64_t page_bytes;
};

}  // namespace mx
