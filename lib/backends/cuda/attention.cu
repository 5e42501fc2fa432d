#include <bit>
#include <type_traits>

#include "backends/cuda/attention.h"
#include "backends/cuda/device_math.cuh"
#include "backends/cuda/few_rows.h"
#include "backends/kv_layout.h"

namespace mx::cuda {

struct Attending {
  const RowPlace* places;
  std::byte* const* pages;
  int64_t layer;
  int64_t heads;
  int64_t kv_heads;
  int64_t head_size;
  int64_t value_size;
  // 0 if the values are the start of the keys.
  int64_t padded_value_size;
  int64_t head_bytes;
  int64_t window;
  int64_t causal;
  double scale;
  double score_cap;
  const float* sinks;
  const float* bias;
  int64_t bias_reach;
  Rows rotations;
  Rows queries;
  Rows keys;
  Rows values;
  Rows out;
  // For each row, head and split of the keys: the weighted values, the highest score and the sum.
  float* partials;
  int64_t splits;
};

namespace {

constexpr int kPage = kPagePositions;
constexpr int kMaxHeadSize = 1024;
constexpr int64_t kMaxSplits = 16;
constexpr int64_t kQueryTile = 512;
constexpr int64_t kKeyTile = 1024;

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

struct Rotating {
  const RowPlace* places;
  const float* frequencies;
  Rows out;
};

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

// Some queries of one sequence against some of its keys.
struct Tile {
  Attending task;
  int64_t first_page;
  int64_t first_row;
  int64_t first_key;
  int64_t keys;
  int64_t is_first;
  // The keys and then the values, each as [head][key][head_size].
  float* gathered;
  // [head][query][key]
  float* scores;
};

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

bool NeedsTiles(const SequenceRows& sequence) {
  return sequence.count > kFewRows && sequence.key_count > kPagePositions;
}

}  // namespace

const Attention::Places& Attention::Locate(std::span<const SequenceRows> sequences) {
  wanted_.rows.clear();
  wanted_.pages.clear();
  for (const SequenceRows& sequence : sequences) {
    for (int64_t i = 0; i < sequence.count; ++i) {
      wanted_.rows.push_back({static_cast<int32_t>(sequence.first_position + i),
                              static_cast<int32_t>(sequence.key_count),
                              static_cast<int32_t>(wanted_.pages.size()),
                              NeedsTiles(sequence) ? 1 : 0});
    }
    for (const KvPage& page : sequence.pages) wanted_.pages.push_back(page.get());
  }
  for (const Places& known : uploaded_) {
    if (known.epoch == stream_.epoch() && known.rows == wanted_.rows &&
        known.pages == wanted_.pages) {
      return known;
    }
  }
  constexpr size_t kMinPageRoom = 256;
  wanted_.rows_on_device = stream_.Upload<RowPlace>(wanted_.rows);
  wanted_.pages_on_device = stream_.Upload<std::byte*>(
      wanted_.pages, std::bit_ceil(std::max(wanted_.pages.size(), kMinPageRoom)));
  wanted_.epoch = stream_.epoch();
  std::swap(uploaded_[0], uploaded_[1]);
  std::swap(uploaded_[0], wanted_);
  return uploaded_[0];
}

void Attention::Rotations(std::span<const SequenceRows> sequences,
                          std::span<const float> frequencies, Rows out) {
  const Places& places = Locate(sequences);
  stream_.Launch(RotationKernel, {std::ssize(places.rows), CeilDiv(std::ssize(frequencies), kWarp)},
                 kWarp, Rotating{places.rows_on_device, stream_.Upload(frequencies), out});
}

template <class Stored>
void Attention::AttendInTiles(const SequenceRows& sequence, int64_t first_page,
                              const Attending& task) {
  const int64_t size = task.head_size;
  // At most 64 MiB of scores, however many heads there are.
  const int64_t query_tile = std::min(kQueryTile, CeilDiv(kQueryTile * 32, task.heads));
  Tile tile = {task, first_page, 0, 0, 0, 0, nullptr, nullptr};
  tile.task.partials = stream_.Reserve<float>(partials_, 2 * task.heads * query_tile);
  for (int64_t first = 0; first < sequence.count; first += query_tile) {
    const int64_t queries = std::min(query_tile, sequence.count - first);
    const int64_t position = sequence.first_position + first;
    const int64_t begin = task.window > 0 ? std::max<int64_t>(0, position - task.window + 1) : 0;
    const int64_t end = task.causal != 0 ? position + queries : sequence.key_count;
    tile.first_row = sequence.first_row + first;
    for (tile.first_key = begin; tile.first_key < end; tile.first_key += kKeyTile) {
      tile.keys = std::min(kKeyTile, end - tile.first_key);
      tile.is_first = tile.first_key == begin ? 1 : 0;
      tile.gathered = stream_.Reserve<float>(gathered_, 2 * task.heads * tile.keys * size);
      tile.scores = stream_.Reserve<float>(scores_, task.heads * queries * tile.keys);
      stream_.Launch(GatherTile<Stored>, {tile.keys, task.heads}, kWarp, tile);

      Gemm gemm;
      gemm.may_round = kv_type_ != KvType::kF32;
      gemm.batch = task.heads;
      gemm.left = {task.queries[tile.first_row], task.queries.stride, size};
      gemm.right = {tile.gathered, size, tile.keys * size};
      gemm.out = {tile.scores, tile.keys, queries * tile.keys};
      gemm.out_rows = queries;
      gemm.out_columns = tile.keys;
      gemm.depth = size;
      blas_.Run(gemm);
      stream_.Launch(WeighTile, {queries, task.heads}, kWarp, tile);

      gemm.left = gemm.out;
      gemm.right.data = tile.gathered + task.heads * tile.keys * size;
      gemm.out = {task.out[tile.first_row], task.out.stride, task.value_size};
      gemm.out_columns = task.value_size;
      gemm.depth = tile.keys;
      gemm.right_is_transposed = gemm.accumulate = true;
      blas_.Run(gemm);
    }
  }
}

template <class Stored>
void Attention::RunAs(const AttentionInputs& in, const Places& places, Attending task) {
  const int64_t rows = std::ssize(places.rows);
  const bool alters_queries =
      in.queries.width > 0 && (in.rotations.width > 0 || StoredHead<Stored>::kScaled);
  const int64_t heads = (in.keys.width > 0 ? task.kv_heads : 0) + (alters_queries ? task.heads : 0);
  stream_.Launch(RotateAndStore<Stored>, {rows, heads}, kWarp, task);
  if (in.queries.width == 0) return;

  if (!std::ranges::all_of(in.sequences, NeedsTiles)) {
    // Enough blocks to fill the GPU. So few rows cannot include tiled ones.
    const int64_t wanted = CeilDiv(4 * stream_.multiprocessors(), rows * task.heads);
    task.splits = rows <= kFewRows ? std::min(wanted, kMaxSplits) : 1;
    if (task.splits > 1) {
      task.partials = stream_.Reserve<float>(
          partials_, rows * task.heads * task.splits * (task.value_size + 2));
    }
    stream_.Launch(DecodeAttend<Stored>, {rows, task.heads, task.splits}, kThreads, task);
    if (task.splits > 1) stream_.Launch(DecodeMerge, {rows, task.heads}, kThreads, task);
  }
  for (const SequenceRows& sequence : in.sequences) {
    if (!NeedsTiles(sequence)) continue;
    AttendInTiles<Stored>(sequence, places.rows[sequence.first_row].first_page, task);
  }
}

void Attention::Run(const AttentionShape& shape, int64_t layer, const AttentionInputs& in,
                    Rows out) {
  const Places& places = Locate(in.sequences);
  const KvLayout layout(shape, kv_type_);
  const Attending task = {places.rows_on_device,
                          places.pages_on_device,
                          layer,
                          shape.heads,
                          shape.kv_heads,
                          shape.head_size,
                          shape.value_size(),
                          shape.latent_size > 0 ? 0 : layout.padded_value_size,
                          layout.head_bytes,
                          shape.window,
                          in.causal ? 1 : 0,
                          shape.scale,
                          shape.score_cap,
                          DeviceWeights::ValuesOf(in.sinks),
                          DeviceWeights::ValuesOf(in.distance_bias),
                          shape.bias_reach,
                          in.rotations,
                          in.queries,
                          in.keys,
                          in.values,
                          out,
                          nullptr,
                          1};
  if (layout.type == KvType::kF16) return RunAs<__half>(in, places, task);
  if (layout.type == KvType::kQ8) return RunAs<int8_t>(in, places, task);
  RunAs<float>(in, places, task);
}

}  // namespace mx::cuda
