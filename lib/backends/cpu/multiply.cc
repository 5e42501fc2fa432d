#include "backends/cpu/multiply.h"

#include <algorithm>
#include <array>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/multiply.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/quantized-inl.h"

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
  static constexpr int kPanels = kManyRegisters && !QuantizedFormat<Format> ? 4 : 2;
  static constexpr int kInputs = kLanes < 8                                   ? 2
                                 : !kManyRegisters && QuantizedFormat<Format> ? 4
                                                                              : 6;
  // The panels that a lone input reads at once. Zen 3 needs four streams to fill its memory bus,
  // while Zen 5 is fastest with one; floats take two, to hide the latency of their one sum each.
  static constexpr int kStreams = !kManyRegisters ? 4 : (QuantizedFormat<Format> ? 1 : 2);
  // This many columns of the tile's panels stay in cache while all inputs pass over them.
  static constexpr int64_t kColumns = QuantizedFormat<Format> ? 4096 : 1024;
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
  // For each block, `prefetch_bytes` more are fetched for each panel, starting this far into it.
  int64_t prefetch_offset;
  int64_t prefetch_bytes;
};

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
    MX_UNROLL
    for (int i = 0; i < kInputs; ++i) {
      int32_t four_values = 0;
      std::memcpy(&four_values, &inputs[i]->values[size_t{4} * step], 4);
      const Ints activations = hn::Set(kInts, four_values);
      MX_UNROLL
      for (int p = 0; p < kPanels; ++p) dots[p][i] = Dot::Add(dots[p][i], weights[p], activations);
    }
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

  const std::byte* ahead = tile.weights + tile.prefetch_offset;
  for (int64_t column = tile.first_column; column < tile.last_column; column += kBlock) {
    for (int64_t line = 0; line < tile.prefetch_bytes; line += kCacheLine) {
      MX_UNROLL
      for (int p = 0; p < kPanels; ++p) __builtin_prefetch(ahead + line + p * tile.weights_gap);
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

// Covers kPanels runs of `length` panels, taking one panel from each run at a time.
template <class Format, int kPanels, int kMaxInputs>
void Sweep(const Product& product, int64_t first_panel, int64_t length) {
  static constexpr auto kKernels =
      TileKernels<Format, kPanels>(std::make_integer_sequence<int, kMaxInputs>());
  const int64_t inputs = std::ssize(product.inputs);
  const int64_t passes = CeilDiv(inputs, kMaxInputs);
  const int64_t span = passes == 1 ? product.columns : TileShape<Format>::kColumns;
  const int64_t block_bytes = BlockBytes(product.layout) * kLanes;

  Tile tile{};
  tile.weights_gap = length * product.panel_stride;
  tile.column_stride = product.column_stride;
  tile.out_gap = length * kLanes;
  tile.out_stride = product.out_stride;
  tile.prefetch_bytes = product.contiguous ? CeilDiv(block_bytes, passes) : 0;
  for (int64_t panel = first_panel; panel < first_panel + length; ++panel) {
    tile.weights = product.weights + panel * product.panel_stride;
    for (tile.first_column = 0; tile.first_column < product.columns; tile.first_column += span) {
      tile.last_column = std::min(tile.first_column + span, product.columns);
      tile.accumulate = product.accumulate || tile.first_column > 0;
      const int64_t blocks = CeilDiv(tile.last_column - tile.first_column, kBlock);
      // One pass runs just behind its prefetches. Several share out fetching the next span.
      tile.prefetch_offset = tile.first_column / kBlock * block_bytes +
                             (passes == 1 ? kPrefetchDistance / kPanels : blocks * block_bytes);
      for (int64_t pass = 0, done = 0; pass < passes; ++pass) {
        const int64_t count = inputs / passes + (pass < inputs % passes ? 1 : 0);
        tile.inputs = &product.inputs[done];
        tile.out = product.out + done * product.out_stride + panel * kLanes;
        kKernels[count - 1](tile);
        tile.prefetch_offset += blocks * tile.prefetch_bytes;
        done += count;
      }
    }
  }
}

template <class Format>
struct MultiplyAs {
  static void Run(const Product& product) {
    using Shape = TileShape<Format>;
    const bool alone = product.inputs.size() == 1;
    const int64_t runs = alone ? Shape::kStreams : Shape::kPanels;
    const int64_t length = product.panels / runs;
    if (alone) {
      Sweep<Format, Shape::kStreams, 1>(product, 0, length);
    } else {
      Sweep<Format, Shape::kPanels, Shape::kInputs>(product, 0, length);
    }
    Sweep<Format, 1, Shape::kInputs>(product, runs * length, product.panels % runs);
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

void MultiplyProduct(const Product& product) { WithFormat<MultiplyAs>(product.layout, product); }
int64_t Lanes() { return kLanes; }

}  // namespace mx::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mx::cpu {

HWY_EXPORT(MultiplyProduct);
HWY_EXPORT(MultiplySparse);
HWY_EXPORT(Lanes);

int64_t PanelRows() { return HWY_DYNAMIC_DISPATCH(Lanes)(); }

void Multiply(const Product& product) {
  if (!product.inputs.empty()) HWY_DYNAMIC_DISPATCH(MultiplyProduct)(product);
}

void Multiply(const PackedMatrix& matrix, int64_t first, int64_t last,
              std::span<const void* const> inputs, float* out, int64_t out_stride) {
  const int64_t lanes = PanelRows();
  Multiply({.layout = matrix.layout,
            .weights = matrix.data + first * matrix.row_bytes(),
            .panels = CeilDiv(last - first, lanes),
            .columns = matrix.columns,
            .panel_stride = lanes * matrix.row_bytes(),
            .column_stride = lanes * BlockBytes(matrix.layout) / kBlock,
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
