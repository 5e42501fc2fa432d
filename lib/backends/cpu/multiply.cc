#include "backends/cpu/multiply.h"

#include <algorithm>
#include <array>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/multiply.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/stored_blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mx::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kCacheLine = 64;
// In bytes, for all of a tile's panels together.
constexpr int64_t kPrefetchDistance = 8192;

// A tile's sums stay in registers: panels x inputs of them, and as many again if quantised.
template <class Format>
struct TileShape {
  static constexpr bool kManyRegisters = kLanes >= 16;
  static constexpr bool kWhole = BlockFormat<Format>;
  static constexpr int kPanels = kManyRegisters && !kWhole ? 4 : 2;
  static constexpr int kInputs = kLanes < 8 ? 2 : !kManyRegisters && kWhole ? 4 : 6;
  // The panels that a lone input reads at once. Zen 3 needs four streams to fill its memory bus,
  // while Zen 5 is fastest with one; floats take two, to hide the latency of their one sum each.
  static constexpr int kStreams = !kManyRegisters ? 4 : (kWhole ? 1 : 2);
  // So few inputs are not worth opening blocks for.
  static constexpr int kStreamingInputs = kManyRegisters && kWhole ? 3 : 1;
  // This many columns of the tile's panels stay in cache while all inputs pass over them.
  static constexpr int64_t kColumns = kWhole ? 512 : 1024;
};

struct Tile {
  const std::byte* weights;  // the first panel, at column 0
  int64_t weights_gap;       // to the tile's next panel, which is far away
  int64_t column_stride;
  int64_t first_column;
  int64_t last_column;
  const void* const* inputs;
  float* out;
  int64_t out_gap;
  int64_t out_stride;
  bool accumulate;
  // For each block, `prefetch_bytes` more are fetched for each panel, from here on.
  const std::byte* prefetch_from;
  int64_t prefetch_gap;
  int64_t prefetch_bytes;
};

// Fetches one block's share.
template <int kPanels>
HWY_INLINE void Prefetch(const Tile& tile, const std::byte*& ahead) {
  for (int64_t line = 0; line < tile.prefetch_bytes; line += kCacheLine) {
    MX_UNROLL
    for (int p = 0; p < kPanels; ++p) __builtin_prefetch(ahead + line + p * tile.prefetch_gap);
  }
  ahead += tile.prefetch_bytes;
}

HWY_INLINE Ints BroadcastStep(const ActivationBlock& input, int step) {
  int32_t four_values = 0;
  std::memcpy(&four_values, &input.values[size_t{4} * step], 4);
  return hn::Set(kInts, four_values);
}

// The dot products of the columns of one block that share a scale. block_of(p) gives a panel's.
template <class Format, int kPanels, int kInputs, class BlockOf>
HWY_INLINE void TakeDots(BlockOf block_of, const ActivationBlock* (&inputs)[kInputs], int half,
                         Ints (&dots)[kPanels][kInputs]) {
  using Dot = typename Format::Dot;
  constexpr BlockKind kKind = Format::Block::kKind;
  MX_UNROLL
  for (int n = 0; n < kPanels * kInputs; ++n) {
    dots[n % kPanels][n / kPanels] = Dot::Start(kKind.has_min ? 0 : inputs[n / kPanels]->offset);
  }
  MX_UNROLL
  for (int n = 0; n < kSteps / kKind.groups; ++n) {
    const int step = half * kSteps / 2 + n;
    Ints weights[kPanels];
    MX_UNROLL
    for (int p = 0; p < kPanels; ++p) {
      weights[p] = Format::kOpen ? block_of(p).Step(step) : Dot::Prepare(block_of(p).Step(step));
    }
    MX_UNROLL
    for (int i = 0; i < kInputs; ++i) {
      const Ints activations = BroadcastStep(*inputs[i], step);
      MX_UNROLL
      for (int p = 0; p < kPanels; ++p) dots[p][i] = Dot::Add(dots[p][i], weights[p], activations);
    }
  }
}

#if HWY_TARGET == HWY_AVX3_DL
template <class Format, int kPanels, int kInputs, class BlockOf>
  requires Format::kPaired
HWY_INLINE void TakeDots(BlockOf block_of, const ActivationBlock* (&inputs)[kInputs], int /*half*/,
                         Ints (&dots)[kPanels][kInputs]) {
  MX_UNROLL
  for (int n = 0; n < kPanels * kInputs; ++n) {
    const int32_t start = inputs[n / kPanels]->pair_starts[Format::Block::kKind.has_min ? 0 : 1];
    dots[n % kPanels][n / kPanels] = block_of(n % kPanels).PairStart() + hn::Set(kInts, start);
  }
  MX_UNROLL
  for (int n = 0; n < kSteps / 2 * kInputs; ++n) {
    const int step = n / kInputs;
    const int i = n % kInputs;
    const Ints first = BroadcastStep(*inputs[i], step);
    const Ints second = BroadcastStep(*inputs[i], step + kSteps / 2);
    MX_UNROLL
    for (int p = 0; p < kPanels; ++p) {
      dots[p][i] = PairedDot::Add(dots[p][i], block_of(p).Step(step),
                                  block_of(p).Step(step + kSteps / 2), first, second);
    }
  }
}
#endif

template <class Format, int kPanels, int kInputs>
HWY_INLINE void AddGroup(const Tile& tile, int64_t block, int half,
                         Floats (&sums)[kPanels][kInputs]) {
  using Block = typename Format::Block;
  constexpr BlockKind kKind = Block::kKind;
  const int64_t in_tile = Format::kOpen ? block - tile.first_column / kBlock : block;
  const auto block_of = [&](int p) HWY_ATTR {
    return Block(tile.weights + p * tile.weights_gap, in_tile);
  };
  const ActivationBlock* inputs[kInputs];
  MX_UNROLL
  for (int i = 0; i < kInputs; ++i) {
    inputs[i] = static_cast<const ActivationBlock*>(tile.inputs[i]) + block;
  }
  Ints dots[kPanels][kInputs];
  TakeDots<Format>(block_of, inputs, half, dots);

  MX_UNROLL
  for (int p = 0; p < kPanels; ++p) {
    const Groups group = block_of(p).Group(half);
    MX_UNROLL
    for (int i = 0; i < kInputs; ++i) {
      const ActivationBlock& input = *inputs[i];
      const Floats dot =
          hn::ConvertTo(kFloats, Format::Dot::Finish(dots[p][i], kKind.has_min ? 0 : input.offset));
      sums[p][i] = hn::MulAdd(dot, group.scale * Splat(input.scale), sums[p][i]);
      if (!kKind.has_min) continue;
      const float sum = kKind.groups == 1 ? input.sum : input.half_sums[half];
      sums[p][i] = hn::NegMulAdd(group.min, Splat(sum), sums[p][i]);
    }
  }
}

template <BlockFormat Format, int kPanels, int kInputs>
HWY_INLINE void AddBlock(const Tile& tile, int64_t column, Floats (&sums)[kPanels][kInputs]) {
  AddGroup<Format>(tile, column / kBlock, 0, sums);
  if constexpr (Format::Block::kKind.groups == 2) AddGroup<Format>(tile, column / kBlock, 1, sums);
}

template <class Format, int kPanels, int kInputs>
HWY_INLINE void AddBlock(const Tile& tile, int64_t column, Floats (&sums)[kPanels][kInputs]) {
  for (const int64_t end = std::min(column + kBlock, tile.last_column); column < end; ++column) {
    Floats weights[kPanels];
    MX_UNROLL
    for (int p = 0; p < kPanels; ++p) {
      weights[p] = Format::Load(tile.weights + p * tile.weights_gap + column * tile.column_stride);
    }
    MX_UNROLL
    for (int i = 0; i < kInputs; ++i) {
      const Floats input = Splat(static_cast<const float*>(tile.inputs[i])[column]);
      MX_UNROLL
      for (int p = 0; p < kPanels; ++p) sums[p][i] = hn::MulAdd(weights[p], input, sums[p][i]);
    }
  }
}

template <class Format, int kPanels, int kInputs>
void RunTile(const Tile& tile) {
  Floats sums[kPanels][kInputs];
  MX_UNROLL
  for (int n = 0; n < kPanels * kInputs; ++n) {
    const int p = n % kPanels;
    const int i = n / kPanels;
    sums[p][i] =
        tile.accumulate ? Load(tile.out + p * tile.out_gap + i * tile.out_stride) : Splat(0);
  }

  const std::byte* ahead = tile.prefetch_from;
  for (int64_t column = tile.first_column; column < tile.last_column; column += kBlock) {
    Prefetch<kPanels>(tile, ahead);
    AddBlock<Format>(tile, column, sums);
  }

  MX_UNROLL
  for (int n = 0; n < kPanels * kInputs; ++n) {
    const int p = n % kPanels;
    const int i = n / kPanels;
    Store(sums[p][i], tile.out + p * tile.out_gap + i * tile.out_stride);
  }
}

template <class Format, int kPanels, int... kIndex>
constexpr auto TileKernels(std::integer_sequence<int, kIndex...> /*inputs - 1*/) {
  return std::array{&RunTile<Format, kPanels, kIndex + 1>...};
}

// Puts the columns of a tile into `opened`, where its kernel then finds them.
using Opener = void (*)(Tile& tile, std::byte* opened);

template <class Format, int kPanels, class Open>
void OpenTile(Tile& tile, std::byte* opened) {
  const Tile closed = tile;  // which the stores cannot change
  const int64_t first = tile.first_column / kBlock;
  const int64_t blocks = CeilDiv(tile.last_column, kBlock) - first;
  const std::byte* ahead = tile.prefetch_from;
  for (int64_t block = 0; block < blocks; ++block) {
    Prefetch<kPanels>(closed, ahead);
    MX_UNROLL
    for (int64_t p = 0; p < kPanels; ++p) {
      Open::template Write<typename Format::Dot>(
          typename Format::Block(closed.weights + p * closed.weights_gap, first + block),
          opened + (p * blocks + block) * Open::kBytes);
    }
  }
  tile.prefetch_from = ahead;
  tile.weights = opened;
  tile.weights_gap = blocks * Open::kBytes;
}

// The kernels for one shape of tile.
struct Tiling {
  std::span<void (*const)(const Tile&)> kernels;  // for 1, 2, ... inputs
  int64_t panels;
  int64_t columns;
  Opener open = nullptr;

  template <class Format, int kPanels, int kMaxInputs>
  static Tiling Of(Opener open = nullptr) {
    static constexpr auto kKernels =
        TileKernels<Format, kPanels>(std::make_integer_sequence<int, kMaxInputs>());
    return {kKernels, kPanels, TileShape<Format>::kColumns, open};
  }
};

// Takes a tile over `length` panels from each of its runs, which are `gap` panels apart.
class Sweep {
 public:
  Sweep(const Product& product, const Tiling& tiling, int64_t length, int64_t gap)
      : product_(product),
        tiling_(tiling),
        length_(length),
        gap_(gap),
        passes_(CeilDiv(std::ssize(product.inputs), std::ssize(tiling.kernels))),
        span_(passes_ == 1 && tiling.open == nullptr ? product.columns : tiling.columns),
        band_(passes_ > kFewPasses ? kBandPanels : 1),
        block_bytes_(BlockBytes(product.layout)),
        lead_(kPrefetchDistance / tiling.panels +
              (span_ < product.columns ? span_ / kBlock * block_bytes_ : 0)) {
    tile_.column_stride = product.column_stride;
    tile_.out_gap = gap * kLanes;
    tile_.out_stride = product.out_stride;
    if (product.contiguous) {
      tile_.prefetch_gap = gap * product.panel_stride;
      tile_.prefetch_bytes = CeilDiv(block_bytes_, passes_ + (tiling.open != nullptr ? 1 : 0));
    } else if (gap > 0) {
      tile_.prefetch_from = product.upcoming.data();
      tile_.prefetch_gap = std::ssize(product.upcoming) / tiling.panels;
      tile_.prefetch_bytes =
          CeilDiv(tile_.prefetch_gap, length * passes_ * CeilDiv(product.columns, kBlock));
    }
  }

  // A band of panels shares each span of the inputs while that is in cache.
  void Run(int64_t first_panel) {
    const int64_t last_panel = first_panel + length_;
    for (int64_t first = first_panel; first < last_panel; first += band_) {
      const int64_t last = std::min(first + band_, last_panel);
      for (int64_t column = 0; column < product_.columns; column += span_) {
        for (int64_t panel = first; panel < last; ++panel) {
          const std::byte* next = panel + 1 < last                    ? At(panel + 1, column)
                                  : column + span_ < product_.columns ? At(first, column + span_)
                                                                      : At(last, 0);
          // A few passes run just behind their prefetches. More share out fetching the next span.
          if (passes_ <= kFewPasses) next = At(panel, column) + lead_;
          if (product_.contiguous) tile_.prefetch_from = next;
          RunSpan(panel, column);
        }
      }
    }
  }

 private:
  static constexpr int64_t kFewPasses = 4;
  static constexpr int64_t kBandPanels = 8;

  static int64_t BlockBytes(Layout layout) {
    const int64_t run_bytes =
        kRunBlocks * ValueBits(layout) * kBlock / 8 + ScaleBytes(layout, kRunBlocks);
    return CeilDiv(run_bytes * kLanes, kRunBlocks);
  }

  const std::byte* At(int64_t panel, int64_t column) const {
    return product_.weights + panel * product_.panel_stride + column / kBlock * block_bytes_;
  }

  void RunSpan(int64_t panel, int64_t column) {
    // Two panels of 16 blocks, of the kind that takes the most room.
    HWY_ALIGN std::byte opened[int64_t{2} * 16 * OpenBlock<BlockKind{4, 2, true}, false>::kBytes];
    tile_.weights = At(panel, 0);
    tile_.weights_gap = gap_ * product_.panel_stride;
    tile_.first_column = column;
    tile_.last_column = std::min(column + span_, product_.columns);
    tile_.accumulate = product_.accumulate || column > 0;
    if (tiling_.open != nullptr) tiling_.open(tile_, opened);

    const int64_t blocks = CeilDiv(tile_.last_column - column, kBlock);
    const int64_t each = std::ssize(product_.inputs) / passes_;
    const int64_t longer = std::ssize(product_.inputs) % passes_;
    for (int64_t pass = 0, done = 0; pass < passes_; ++pass) {
      const int64_t count = each + (pass < longer ? 1 : 0);
      tile_.inputs = &product_.inputs[done];
      tile_.out = product_.out + done * product_.out_stride + panel * kLanes;
      tiling_.kernels[count - 1](tile_);
      tile_.prefetch_from += blocks * tile_.prefetch_bytes;
      done += count;
    }
  }

  const Product& product_;
  const Tiling& tiling_;
  int64_t length_;
  int64_t gap_;
  int64_t passes_;
  int64_t span_;
  int64_t band_;
  int64_t block_bytes_;
  int64_t lead_;
  Tile tile_{};
};

template <class Format>
struct MultiplyAs {
  using Shape = TileShape<Format>;

  template <bool kPaired>
  static Tiling Opening() {
    using Opened = typename Format::template Opened<kPaired>;
    return Tiling::Of<Opened, Shape::kPanels, Shape::kInputs>(
        OpenTile<Format, Shape::kPanels, typename Opened::Block>);
  }

  static Tiling TilingFor(size_t inputs) {
    if (inputs <= Shape::kStreamingInputs)
      return Tiling::Of<Format, Shape::kStreams, Shape::kStreamingInputs>();
    if constexpr (BlockFormat<Format>) {
      if constexpr (Format::kCanPair) {
        static const bool pairs = InstructionSet() == std::string_view("avx512-paired");
        if (pairs) return Opening<true>();
      }
      return Opening<false>();
    } else {
      return Tiling::Of<Format, Shape::kPanels, Shape::kInputs>();
    }
  }

  static void Run(const Product& product) {
    const Tiling tiling = TilingFor(product.inputs.size());
    const int64_t length = product.panels / tiling.panels;
    const int64_t rest = product.panels % tiling.panels;
    Sweep(product, tiling, length, length).Run(0);
    if (rest == 0) return;
    // There are too many types of block for each to have kernels for the odd panel. With no gap, a
    // tile does it more than once.
    if constexpr (BlockFormat<Format>) {
      Sweep(product, tiling, rest, 0).Run(product.panels - rest);
    } else {
      Sweep(product, Tiling::Of<Format, 1, Shape::kInputs>(), rest, 0).Run(product.panels - rest);
    }
  }
};

struct SignedBytes {
  static HWY_INLINE Floats Load(const void* from) {
    const hn::Rebind<int8_t, decltype(kInts)> narrow;
    return hn::ConvertTo(kFloats,
                         hn::PromoteTo(kInts, hn::LoadU(narrow, static_cast<const int8_t*>(from))));
  }
};

template <class Format>
struct MultiplySparseAs {
  template <int kPanels>
  static void RunPanels(const std::byte* weights, int64_t panel_stride, const float* input,
                        std::span<const int32_t> columns, float* out) {
    constexpr int64_t kColumnBytes = kLanes * sizeof(typename Format::Bits);
    constexpr size_t kColumnsAhead = 8;
    Floats sums[kPanels];
    MX_UNROLL
    for (int p = 0; p < kPanels; ++p) sums[p] = Splat(0);
    for (size_t i = 0; i < columns.size(); ++i) {
      const std::byte* now = weights + columns[i] * kColumnBytes;
      const std::byte* soon =
          weights + columns[std::min(i + kColumnsAhead, columns.size() - 1)] * kColumnBytes;
      const Floats value = Splat(input[columns[i]]);
      MX_UNROLL
      for (int p = 0; p < kPanels; ++p) {
        __builtin_prefetch(soon + p * panel_stride);
        sums[p] = hn::MulAdd(Format::Load(now + p * panel_stride), value, sums[p]);
      }
    }
    MX_UNROLL
    for (int p = 0; p < kPanels; ++p) Store(sums[p], out + p * kLanes);
  }

  static void Run(const PackedMatrix& matrix, int64_t first, int64_t last, const float* input,
                  std::span<const int32_t> columns, float* out) {
    if constexpr (!QuantizedFormat<Format>) {
      constexpr int kPanels = 4;
      for (int64_t row = first; row < last;) {
        const bool several = last - row > (kPanels - 1) * kLanes;
        (several ? RunPanels<kPanels> : RunPanels<1>)(matrix.data + row * matrix.row_bytes(),
                                                      kLanes * matrix.row_bytes(), input, columns,
                                                      out + row - first);
        row += (several ? kPanels : 1) * kLanes;
      }
    }
  }
};

}  // namespace

void MultiplySparse(const PackedMatrix& matrix, int64_t first, int64_t last, const float* input,
                    std::span<const int32_t> columns, float* out) {
  WithFormat<MultiplySparseAs>(matrix.layout, matrix, first, last, input, columns, out);
}

void MultiplyProduct(const Product& product) {
  if (product.layout == Layout::kF32) return MultiplyAs<F32>::Run(product);
  if (product.layout == Layout::kF16) return MultiplyAs<F16>::Run(product);
  if (product.layout == Layout::kBF16) return MultiplyAs<BF16>::Run(product);
  WithBlocks<MultiplyAs>(product.layout, product);
}

void MultiplyBytes(const Product& product) { MultiplyAs<SignedBytes>::Run(product); }

int64_t Lanes() { return kLanes; }

}  // namespace mx::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mx::cpu {

HWY_EXPORT(MultiplyProduct);
HWY_EXPORT(MultiplyBytes);
HWY_EXPORT(MultiplySparse);
HWY_EXPORT(Lanes);

int64_t PanelRows() { return HWY_DYNAMIC_DISPATCH(Lanes)(); }

void Multiply(const Product& product) {
  if (!product.inputs.empty()) HWY_DYNAMIC_DISPATCH(MultiplyProduct)(product);
}

void MultiplyBytes(const Product& product) { HWY_DYNAMIC_DISPATCH(MultiplyBytes)(product); }

void Multiply(const PackedMatrix& matrix, int64_t first, int64_t last,
              std::span<const void* const> inputs, float* out, int64_t out_stride) {
  const int64_t lanes = PanelRows();
  Multiply({.layout = matrix.layout,
            .weights = matrix.data + first * matrix.row_bytes(),
            .panels = CeilDiv(last - first, lanes),
            .columns = matrix.columns,
            .panel_stride = lanes * matrix.row_bytes(),
            .column_stride = lanes * ValueBits(matrix.layout) / 8,
            .inputs = inputs,
            .out = out,
            .out_stride = out_stride,
            .contiguous = true});
}

void MultiplySparse(const PackedMatrix& matrix, int64_t first, int64_t last, const float* input,
                    std::span<const int32_t> columns, float* out) {
  HWY_DYNAMIC_DISPATCH(MultiplySparse)(matrix, first, last, input, columns, out);
}

}  // namespace mx::cpu
#endif
