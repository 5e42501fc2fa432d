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
constexpr int64_t kPrefetchDistance = 4096;

// A tile's sums stay in registers: panels x inputs of them, and as many again if quantised.
template <class Format>
struct TileShape {
  static constexpr bool kManyRegisters = kLanes >= 16;
  static constexpr bool kWhole = QuantizedFormat<Format> || PlainFormat<Format>;
  static constexpr int kPanels = kManyRegisters && !kWhole ? 4 : 2;
  static constexpr int kInputs = kLanes < 8 ? 2 : !kManyRegisters && kWhole ? 4 : 6;
  // The panels that a lone input reads at once. Zen 3 needs four streams to fill its memory bus,
  // while Zen 5 is fastest with one; floats take two, to hide the latency of their one sum each.
  static constexpr int kStreams = !kManyRegisters ? 4 : (kWhole ? 1 : 2);
  // This many columns of the tile's panels stay in cache while all inputs pass over them.
  static constexpr int64_t kColumns = PlainFormat<Format> ? 512 : (kWhole ? 4096 : 1024);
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

template <class Dot, class Input, int kPanels, int kInputs>
HWY_INLINE void AddStep(const Ints (&weights)[kPanels], const Input* (&inputs)[kInputs], int step,
                        Ints (&dots)[kPanels][kInputs]) {
  MX_UNROLL
  for (int i = 0; i < kInputs; ++i) {
    int32_t four_values = 0;
    std::memcpy(&four_values, &inputs[i]->values[size_t{4} * step], 4);
    const Ints activations = hn::Set(kInts, four_values);
    MX_UNROLL
    for (int p = 0; p < kPanels; ++p) dots[p][i] = Dot::Add(dots[p][i], weights[p], activations);
  }
}

// Adds the columns of one block that share a scale.
template <class Format, int kPanels, int kInputs>
HWY_INLINE void AddGroup(const Tile& tile, int64_t block, int half,
                         Floats (&sums)[kPanels][kInputs]) {
  using Dot = typename Format::Dot;
  using Block = typename Format::Block;
  constexpr BlockKind kKind = Block::kKind;
  const int64_t in_tile = requires { Block::kBytes; } ? block - tile.first_column / kBlock : block;
  const PlainBlock* inputs[kInputs];
  Ints dots[kPanels][kInputs];
  MX_UNROLL
  for (int i = 0; i < kInputs; ++i) {
    inputs[i] = static_cast<const PlainBlock*>(tile.inputs[i]) + block;
    MX_UNROLL
    for (int p = 0; p < kPanels; ++p)
      dots[p][i] = Dot::Start(kKind.has_min ? 0 : inputs[i]->offset);
  }

  MX_UNROLL
  for (int n = 0; n < kSteps / kKind.groups; ++n) {
    const int step = half * kSteps / 2 + n;
    Ints weights[kPanels];
    MX_UNROLL
    for (int p = 0; p < kPanels; ++p) {
      weights[p] = Dot::Prepare(Block(tile.weights + p * tile.weights_gap, in_tile).Step(step));
    }
    AddStep<Dot>(weights, inputs, step, dots);
  }

  MX_UNROLL
  for (int p = 0; p < kPanels; ++p) {
    const Groups group = Block(tile.weights + p * tile.weights_gap, in_tile).Group(half);
    MX_UNROLL
    for (int i = 0; i < kInputs; ++i) {
      const PlainBlock& input = *inputs[i];
      const Floats dot =
          hn::ConvertTo(kFloats, Dot::Finish(dots[p][i], kKind.has_min ? 0 : input.offset));
      sums[p][i] = hn::MulAdd(dot, group.scale * Splat(input.scale), sums[p][i]);
      if (!kKind.has_min) continue;
      const float sum = kKind.groups == 1 ? input.sum : input.half_sums[half];
      sums[p][i] = hn::NegMulAdd(group.min, Splat(sum), sums[p][i]);
    }
  }
}

template <PlainFormat Format, int kPanels, int kInputs>
HWY_INLINE void AddBlock(const Tile& tile, int64_t column, Floats (&sums)[kPanels][kInputs]) {
  AddGroup<Format>(tile, column / kBlock, 0, sums);
  if constexpr (Format::Block::kKind.groups == 2) AddGroup<Format>(tile, column / kBlock, 1, sums);
}

template <QuantizedFormat Format, int kPanels, int kInputs>
HWY_INLINE void AddBlock(const Tile& tile, int64_t column, Floats (&sums)[kPanels][kInputs]) {
  using Dot = typename Format::Dot;
  const int64_t block = column / kBlock;
  const ActivationBlock* inputs[kInputs];
  Ints dots[kPanels][kInputs];
  MX_UNROLL
  for (int i = 0; i < kInputs; ++i) {
    inputs[i] = static_cast<const ActivationBlock*>(tile.inputs[i]) + block;
    MX_UNROLL
    for (int p = 0; p < kPanels; ++p) dots[p][i] = Dot::Start(inputs[i]->offset);
  }

  const std::byte* values = tile.weights + Format::ValuesAt(block);
  MX_UNROLL
  for (int step = 0; step < kSteps; ++step) {
    Ints weights[kPanels];
    MX_UNROLL
    for (int p = 0; p < kPanels; ++p) {
      weights[p] = Dot::Prepare(Format::LoadStep(values + p * tile.weights_gap, step));
    }
    AddStep<Dot>(weights, inputs, step, dots);
  }

  MX_UNROLL
  for (int p = 0; p < kPanels; ++p) {
    const Floats scales = Format::LoadScales(tile.weights + p * tile.weights_gap, block);
    MX_UNROLL
    for (int i = 0; i < kInputs; ++i) {
      const Floats dot = hn::ConvertTo(kFloats, Dot::Finish(dots[p][i], inputs[i]->offset));
      sums[p][i] = hn::MulAdd(dot, scales * Splat(inputs[i]->scale), sums[p][i]);
    }
  }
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
    for (int64_t line = 0; line < tile.prefetch_bytes; line += kCacheLine) {
      MX_UNROLL
      for (int p = 0; p < kPanels; ++p) __builtin_prefetch(ahead + line + p * tile.prefetch_gap);
    }
    ahead += tile.prefetch_bytes;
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

template <class Format, int kPanels>
void OpenTile(Tile& tile, std::byte* opened) {
  using Open = typename Format::Opened::Block;
  const int64_t first = tile.first_column / kBlock;
  const int64_t blocks = tile.last_column / kBlock - first;
  for (int64_t p = 0; p < kPanels; ++p) {
    const std::byte* panel = tile.weights + p * tile.weights_gap;
    for (int64_t block = 0; block < blocks; ++block) {
      Open::Write(typename Format::Block(panel, first + block),
                  opened + (p * blocks + block) * Open::kBytes);
    }
  }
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

// Covers `length` panels from each of the tile's runs, which are `gap` panels apart.
void Sweep(const Product& product, const Tiling& tiling, int64_t first_panel, int64_t length,
           int64_t gap) {
  // Two panels of 16 blocks, of the kind that takes the most room.
  HWY_ALIGN std::byte opened[int64_t{2} * 16 * OpenBlock<BlockKind{4, 2, true}>::kBytes];
  const int64_t inputs = std::ssize(product.inputs);
  const int64_t passes = CeilDiv(inputs, std::ssize(tiling.kernels));
  const bool streams = passes == 1 && tiling.open == nullptr;
  const int64_t span = streams ? product.columns : tiling.columns;
  const int64_t run_bytes =
      kRunBlocks * ValueBits(product.layout) * kBlock / 8 + ScaleBytes(product.layout, kRunBlocks);
  const int64_t block_bytes = CeilDiv(run_bytes * kLanes, kRunBlocks);

  Tile tile{};
  tile.column_stride = product.column_stride;
  tile.out_gap = gap * kLanes;
  tile.out_stride = product.out_stride;
  if (product.contiguous) {
    tile.prefetch_gap = gap * product.panel_stride;
    tile.prefetch_bytes = CeilDiv(block_bytes, passes);
  } else if (gap > 0) {
    tile.prefetch_from = product.upcoming.data();
    tile.prefetch_gap = std::ssize(product.upcoming) / tiling.panels;
    tile.prefetch_bytes =
        CeilDiv(tile.prefetch_gap, length * passes * CeilDiv(product.columns, kBlock));
  }
  for (int64_t panel = first_panel; panel < first_panel + length; ++panel) {
    for (tile.first_column = 0; tile.first_column < product.columns; tile.first_column += span) {
      tile.weights = product.weights + panel * product.panel_stride;
      tile.weights_gap = gap * product.panel_stride;
      tile.last_column = std::min(tile.first_column + span, product.columns);
      tile.accumulate = product.accumulate || tile.first_column > 0;
      const int64_t blocks = CeilDiv(tile.last_column - tile.first_column, kBlock);
      if (product.contiguous) {
        // One pass runs just behind its prefetches. Several share out fetching the next span.
        tile.prefetch_from = tile.weights + tile.first_column / kBlock * block_bytes +
                             (streams ? kPrefetchDistance / tiling.panels : blocks * block_bytes);
      }
      if (tiling.open != nullptr) tiling.open(tile, opened);
      for (int64_t pass = 0, done = 0; pass < passes; ++pass) {
        const int64_t count = inputs / passes + (pass < inputs % passes ? 1 : 0);
        tile.inputs = &product.inputs[done];
        tile.out = product.out + done * product.out_stride + panel * kLanes;
        tiling.kernels[count - 1](tile);
        tile.prefetch_from += blocks * tile.prefetch_bytes;
        done += count;
      }
    }
  }
}

template <class Format>
struct MultiplyAs {
  using Shape = TileShape<Format>;

  static Tiling ForSeveral() {
    if constexpr (PlainFormat<Format>) {
      return Tiling::Of<typename Format::Opened, Shape::kPanels, Shape::kInputs>(
          OpenTile<Format, Shape::kPanels>);
    } else {
      return Tiling::Of<Format, Shape::kPanels, Shape::kInputs>();
    }
  }

  static void Run(const Product& product) {
    const Tiling tiling =
        product.inputs.size() == 1 ? Tiling::Of<Format, Shape::kStreams, 1>() : ForSeveral();
    const int64_t length = product.panels / tiling.panels;
    const int64_t rest = product.panels % tiling.panels;
    Sweep(product, tiling, 0, length, length);
    if (rest == 0) return;
    // There are too many types of block for each to have kernels for the odd panel. With no gap, a
    // tile does it more than once.
    if constexpr (PlainFormat<Format>) {
      Sweep(product, tiling, product.panels - rest, rest, 0);
    } else {
      Sweep(product, Tiling::Of<Format, 1, Shape::kInputs>(), product.panels - rest, rest, 0);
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
  if (FormOf(product.layout) == InputForm::kPlain) {
    return WithBlocks<MultiplyAs>(TypeOf(product.layout), product);
  }
  WithFormat<MultiplyAs>(product.layout, product);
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
