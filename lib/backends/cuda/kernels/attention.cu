#include "backends/cuda/kernels/attention.h"

#include <type_traits>

#include "backends/cuda/kernels/device_math.cuh"

namespace mx::cuda {

namespace {

constexpr int kPage = kPagePositions;
constexpr int kMaxHeadSize = 1024;

// One KV head's part of the page that holds a position; see KvLayout.
template <class Stored>
class StoredHead {
 public:
  static constexpr bool kScaled = std::is_same_v<Stored, int8_t>;

  __device__ StoredHead(const Attending& task, int first_page, int position, int64_t kv_head)
      : value_stride_(static_cast<int>(task.padded_value_size)),
        keys_(reinterpret_cast<Stored*>(task.pages[first_page + position / kPage] +
                                        (task.layer * task.kv_heads + kv_head) * task.head_bytes)),
        values_(keys_ + task.head_size * kPage),
        scales_(reinterpret_cast<float*>(values_ + kPage * value_stride_)) {}

  __device__ float Key(int slot, int i) const { return Read(keys_[i * kPage + slot], slot); }
  __device__ float Value(int slot, int i) const {
    return value_stride_ == 0 ? Key(slot, i)
                              : Read(values_[slot * value_stride_ + i], kPage + slot);
  }

  // A whole warp calls these.
  __device__ void StoreKey(int slot, const float* key, int size) const {
    Write(key, size, keys_ + slot, kPage, slot);
  }
  __device__ void StoreValue(int slot, const float* value, int size) const {
    Write(value, size, values_ + slot * value_stride_, 1, kPage + slot);
  }
  // A NaN key fails just the queries that can see it. A NaN value would fail others too.
  __device__ void StoreFailure(int slot, int size) const {
    for (int i = Lane(); i < size; i += kWarp) {
      if constexpr (kScaled) {
        scales_[slot] = NAN;
        scales_[kPage + slot] = 0;
      } else if (value_stride_ == 0) {
        Narrow(i == size - 1 ? NAN : 0, keys_[i * kPage + slot]);
      } else {
        Narrow(NAN, keys_[i * kPage + slot]);
        Narrow(0, values_[slot * value_stride_ + i]);
      }
    }
  }

 private:
  __device__ float Read(Stored number, int scale) const {
    if constexpr (kScaled) {
      return static_cast<float>(number) * scales_[scale];
    } else {
      return Widen(number);
    }
  }

  __device__ void Write(const float* from, int size, Stored* to, int stride, int scale) const {
    if constexpr (kScaled) {
      float largest = 0;
      for (int i = Lane(); i < size; i += kWarp) largest = fmaxf(largest, fabsf(from[i]));
      largest = WarpMax(largest);
      const float inverse = largest > kNegligibleKv ? kLargestKvLevel / largest : 0;
      for (int i = Lane(); i < size; i += kWarp) {
        to[i * stride] = static_cast<int8_t>(rintf(from[i] * inverse));
      }
      if (Lane() == 0) scales_[scale] = largest / kLargestKvLevel;
    } else {
      for (int i = Lane(); i < size; i += kWarp) Narrow(from[i], to[i * stride]);
    }
  }

  int value_stride_;
  Stored* keys_;
  Stored* values_;
  float* scales_;
};

// The positions that a row sees.
struct Visible {
  __device__ Visible(const Attending& task, const RowPlace& place)
      : first(task.window > 0 ? max(0, place.position - static_cast<int>(task.window) + 1) : 0),
        end(task.causal != 0 ? place.position + 1 : place.key_count) {}
  __device__ bool Has(int position) const { return position >= first && position < end; }

  int first;
  int end;
};

__device__ float Score(const Attending& task, float dot, int64_t head, int distance) {
  if (task.bias != nullptr) {
    const int reach = static_cast<int>(task.bias_reach);
    dot += task.bias[head * (2 * reach + 1) + reach + max(-reach, min(reach, distance))];
  }
  const float score = dot * static_cast<float>(task.scale);
  const auto cap = static_cast<float>(task.score_cap);
  return cap > 0 ? cap * tanhf(score / cap) : score;
}

__global__ void RotationKernel(Arguments<Rotating> task) {
  const int64_t pair = ItemInY();
  const int64_t pairs = task.out.width / 2;
  if (pair >= pairs) return;
  const float angle = static_cast<float>(task.places[blockIdx.x].position) * task.frequencies[pair];
  task.out[blockIdx.x][pair] = cosf(angle);
  task.out[blockIdx.x][pairs + pair] = sinf(angle);
}

// A whole warp puts each whole block of a head through the Hadamard transform.
__device__ void MixHead(float* head, int size, float scale) {
  for (int first = 0; first + kWarp <= size; first += kWarp) {
    float value = head[first + Lane()] * scale;
    for (int gap = 1; gap < kWarp; gap *= 2) {
      const float other = __shfl_xor_sync(kAllLanes, value, gap);
      value = (Lane() & gap) == 0 ? value + other : other - value;
    }
    head[first + Lane()] = value;
  }
}

// A warp for each row and head, any KV heads first: rotates it and, for those, stores it.
template <class Stored>
__global__ void RotateAndStore(Arguments<Attending> task) {
  const int64_t row = blockIdx.x;
  const int size = static_cast<int>(task.head_size);
  const int64_t stored_heads = task.keys.width > 0 ? task.kv_heads : 0;
  const bool is_query = blockIdx.y >= stored_heads;
  float* head = is_query ? task.queries[row] + (blockIdx.y - stored_heads) * size
                         : task.keys[row] + int64_t{blockIdx.y} * size;
  float* turned = head + size - task.rotations.width;
  for (int i = Lane(), half = static_cast<int>(task.rotations.width) / 2; i < half; i += kWarp) {
    const float cosine = task.rotations[row][i];
    const float sine = task.rotations[row][half + i];
    const float first = turned[i];
    turned[i] = first * cosine - turned[half + i] * sine;
    turned[half + i] = turned[half + i] * cosine + first * sine;
  }
  __syncthreads();
  if (StoredHead<Stored>::kScaled) MixHead(head, size, is_query ? 1 : 1.0F / kWarp);
  if (is_query) return;

  const bool latent = task.padded_value_size == 0;
  const float* value = latent ? head : task.values[row] + int64_t{blockIdx.y} * size;
  const float limit = sizeof(Stored) == 2 ? 65504 : kLargestFloat;
  float beyond = 0;
  for (int i = Lane(); i < size; i += kWarp) {
    if (!WithinMagnitude(head[i], limit) || !WithinMagnitude(value[i], limit)) beyond = 1;
  }
  const RowPlace place = task.places[row];
  const StoredHead<Stored> stored(task, place.first_page, place.position, blockIdx.y);
  const int slot = place.position % kPage;
  if (WarpMax(beyond) > 0) return stored.StoreFailure(slot, size);
  stored.StoreKey(slot, head, size);
  if (!latent) stored.StoreValue(slot, value, size);
}

// A block for each row, head and split. It takes every `splits`th page, so that the grid is the
// same however long the context is.
template <class Stored>
__global__ void __launch_bounds__(kThreads) DecodeAttend(Arguments<Attending> task) {
  __shared__ float query[kMaxHeadSize];
  __shared__ float weighted[kMaxHeadSize];
  __shared__ float half_dots[kThreads];
  __shared__ float weights[kPage];
  static_assert(kThreads == 2 * kPage && kPage == 2 * kWarp);

  const RowPlace place = task.places[blockIdx.x];
  if (place.tiled != 0) return;
  const Visible visible(task, place);
  const int thread = static_cast<int>(threadIdx.x);
  const int size = static_cast<int>(task.head_size);
  const int64_t head = blockIdx.y;
  for (int i = thread; i < size; i += kThreads) {
    query[i] = task.queries[blockIdx.x][head * size + i];
    weighted[i] = 0;
  }
  __syncthreads();

  const int value_size = static_cast<int>(task.value_size);
  const bool has_sink = task.sinks != nullptr && blockIdx.z == 0;
  float highest = has_sink ? task.sinks[head] : -INFINITY;
  float sum = has_sink ? 1 : 0;
  for (int start = (visible.first / kPage + static_cast<int>(blockIdx.z)) * kPage;
       start < visible.end; start += static_cast<int>(gridDim.z) * kPage) {
    const StoredHead<Stored> stored(task, place.first_page, start,
                                    head / (task.heads / task.kv_heads));
    float dot = 0;
#pragma unroll 8
    for (int i = thread / kPage; i < size; i += 2) dot += query[i] * stored.Key(thread % kPage, i);
    half_dots[thread] = dot;
    __syncthreads();

    // Every warp works out the same softmax, so that none has to tell the others.
    float scores[2];
#pragma unroll
    for (int k = 0; k < 2; ++k) {
      const int slot = Lane() + k * kWarp;
      const float whole = half_dots[slot] + half_dots[kPage + slot];
      scores[k] = visible.Has(start + slot)
                      ? Score(task, whole, head, start + slot - place.position)
                      : -INFINITY;
    }
    const float top = fmaxf(highest, WarpMax(fmaxf(scores[0], scores[1])));
    const float fade = expf(highest - top);
    highest = top;
    scores[0] = expf(scores[0] - top);
    scores[1] = expf(scores[1] - top);
    sum = sum * fade + WarpSum(scores[0] + scores[1]);
    if (thread < kPage) weights[thread] = thread < kWarp ? scores[0] : scores[1];
    __syncthreads();

    const int last = min(kPage, visible.end - start);  // the rest may be stale
    for (int i = thread; i < value_size; i += kThreads) {
      float total = weighted[i] * fade;
#pragma unroll 8
      for (int slot = max(0, visible.first - start); slot < last; ++slot) {
        total += weights[slot] * stored.Value(slot, i);
      }
      weighted[i] = total;
    }
  }

  const bool whole = gridDim.z == 1;
  float* out = whole ? task.out[blockIdx.x] + head * value_size
                     : task.partials + ((blockIdx.x * task.heads + head) * gridDim.z + blockIdx.z) *
                                           (value_size + 2);
  for (int i = thread; i < value_size; i += kThreads)
    out[i] = whole ? weighted[i] / sum : weighted[i];
  if (whole || thread != 0) return;
  out[value_size] = highest;
  out[value_size + 1] = sum;
}

__global__ void DecodeMerge(Arguments<Attending> task) {
  const int64_t size = task.value_size;
  const float* parts =
      task.partials + (blockIdx.x * task.heads + blockIdx.y) * task.splits * (size + 2);
  float top = -INFINITY;
  for (int64_t split = 0; split < task.splits; ++split)
    top = fmaxf(top, parts[split * (size + 2) + size]);
  for (int64_t i = threadIdx.x; i < size; i += kThreads) {
    float total = 0;
    float sum = 0;
    for (int64_t split = 0; split < task.splits; ++split) {
      const float* part = parts + split * (size + 2);
      const float fade = expf(part[size] - top);
      total += fade * part[i];
      sum += fade * part[size + 1];
    }
    task.out[blockIdx.x][blockIdx.y * size + i] = total / sum;
  }
}

// A warp for each key and head.
template <class Stored>
__global__ void GatherTile(Arguments<Tile> tile) {
  const Attending& task = tile.task;
  const int position = static_cast<int>(tile.first_key + blockIdx.x);
  const int64_t size = task.head_size;
  const StoredHead<Stored> stored(task, static_cast<int>(tile.first_page), position,
                                  blockIdx.y / (task.heads / task.kv_heads));
  float* out = tile.gathered + (blockIdx.y * tile.keys + blockIdx.x) * size;
  for (int i = Lane(); i < size; i += kWarp) {
    out[i] = stored.Key(position % kPage, i);
    if (i < task.value_size)
      out[task.heads * tile.keys * size + i] = stored.Value(position % kPage, i);
  }
}

// A warp for each query and head. It turns dot products into weights, and shrinks the output so
// far, so that adding this tile's values leaves the mean over all tiles up to here.
__global__ void WeighTile(Arguments<Tile> tile) {
  const Attending& task = tile.task;
  const int64_t row = tile.first_row + blockIdx.x;
  const int64_t index = int64_t{blockIdx.y} * gridDim.x + blockIdx.x;
  const RowPlace place = task.places[row];
  const Visible visible(task, place);
  float* scores = tile.scores + index * tile.keys;
  float* state = task.partials + 2 * index;
  const bool has_sink = task.sinks != nullptr;
  const float old_top =
      tile.is_first == 0 ? state[0] : (has_sink ? task.sinks[blockIdx.y] : -kLargestFloat);
  const float old_sum = tile.is_first == 0 ? state[1] : (has_sink ? 1 : 0);

  float top = old_top;
  for (int i = Lane(), key = static_cast<int>(tile.first_key) + i; i < tile.keys;
       i += kWarp, key += kWarp) {
    scores[i] =
        visible.Has(key) ? Score(task, scores[i], blockIdx.y, key - place.position) : -INFINITY;
    top = fmaxf(top, scores[i]);
  }
  top = WarpMax(top);
  float added = 0;
  for (int i = Lane(); i < tile.keys; i += kWarp) added += expf(scores[i] - top);
  const float kept = old_sum * expf(old_top - top);
  const float sum = kept + WarpSum(added);
  const float inverse = sum == 0 ? 0 : 1 / sum;  // a window may not reach this tile
  for (int i = Lane(); i < tile.keys; i += kWarp) scores[i] = expf(scores[i] - top) * inverse;
  float* out = task.out[row] + blockIdx.y * task.value_size;
  for (int i = Lane(); i < task.value_size; i += kWarp) {
    out[i] = tile.is_first != 0 ? 0 : out[i] * (kept * inverse);
  }
  __syncthreads();
  if (Lane() != 0) return;
  state[0] = top;
  state[1] = sum;
}

// Calls job with a value of the type that the cache holds.
template <class Job>
auto WithStored(KvType stored, Job job) {
  if (stored == KvType::kF16) return job(__half());
  if (stored == KvType::kQ8) return job(int8_t());
  return job(float());
}

}  // namespace

Kernel<Rotating> GetRotationKernel() { return HandleOf(RotationKernel); }

Kernel<Attending> GetRotateAndStoreKernel(KvType stored) {
  return WithStored(stored, []<class Stored>(Stored) { return HandleOf(RotateAndStore<Stored>); });
}

Kernel<Attending> GetDecodeAttendKernel(KvType stored) {
  return WithStored(stored, []<class Stored>(Stored) { return HandleOf(DecodeAttend<Stored>); });
}

Kernel<Attending> GetDecodeMergeKernel() { return HandleOf(DecodeMerge); }

Kernel<Tile> GetGatherTileKernel(KvType stored) {
  return WithStored(stored, []<class Stored>(Stored) { return HandleOf(GatherTile<Stored>); });
}

Kernel<Tile> GetWeighTileKernel() { return HandleOf(WeighTile); }

}  // namespace mx::cuda
