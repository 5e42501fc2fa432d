// How kernels read a RowMajorLayout, and the activations that go with it.
#pragma once

#include "backends/activation.h"
#include "backends/cuda/kernels/device_math.cuh"
#include "backends/cuda/kernels/operands.h"
#include "backends/encoding.h"

namespace mx::cuda {

__device__ inline void LoadBlock(const float* from, float (&values)[kBlock]) {
#pragma unroll
  for (int i = 0; i < kBlock; i += 4) {
    const float4 four = *reinterpret_cast<const float4*>(from + i);
    values[i] = four.x;
    values[i + 1] = four.y;
    values[i + 2] = four.z;
    values[i + 3] = four.w;
  }
}

// The 32-point Hadamard transform that the CPU's kernels also mix blocks with.
__device__ inline void Mix(float (&values)[kBlock]) {
#pragma unroll
  for (int gap = 1; gap < kBlock; gap *= 2) {
#pragma unroll
    for (int i = 0; i < kBlock; ++i) {
      if ((i & gap) != 0) continue;
      const float difference = values[i] - values[i + gap];
      values[i] += values[i + gap];
      values[i + gap] = difference;
    }
  }
}

// Each format gives a Reader for one row, which goes along it in pieces. A piece is whole 16-byte
// loads, and Input is the activations that it meets.

template <Layout kLayout>
struct FloatFormat {
  static constexpr InputForm kForm = InputForm::kFloats;
  static constexpr int kPieceValues = kLayout == Layout::kF32 ? 4 : 8;
  static constexpr int kPiecesPerBlock = kBlock / kPieceValues;

  struct Input {
    __device__ Input(const Activations& in, int64_t row, int piece) {
      const auto* first =
          reinterpret_cast<const float4*>(static_cast<const float*>(in.values) + row * in.stride);
#pragma unroll
      for (int i = 0; i < kPieceValues / 4; ++i) fours[i] = first[piece * (kPieceValues / 4) + i];
    }
    float4 fours[kPieceValues / 4];
  };

  class Reader {
   public:
    __device__ Reader(const std::byte* weights, const MatrixView& matrix, int64_t row)
        : pieces_(reinterpret_cast<const uint4*>(weights + matrix.offset) +
                  row * matrix.blocks * kPiecesPerBlock) {}

    __device__ float Dot(int piece, const Input& input) const {
      float values[kPieceValues];
      Unpack(piece, values);
      float sum = 0;
#pragma unroll
      for (int i = 0; i < kPieceValues / 4; ++i) {
        const float4 x = input.fours[i];
        sum += values[4 * i] * x.x + values[4 * i + 1] * x.y + values[4 * i + 2] * x.z +
               values[4 * i + 3] * x.w;
      }
      return sum;
    }

    __device__ void UnpackBlock(int64_t block, float (&values)[kBlock]) const {
#pragma unroll
      for (int i = 0; i < kPiecesPerBlock; ++i) {
        Unpack(static_cast<int>(block) * kPiecesPerBlock + i, &values[i * kPieceValues]);
      }
    }

   private:
    __device__ void Unpack(int piece, float* values) const {
      const uint4 loaded = __ldcs(pieces_ + piece);
      const unsigned words[] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if constexpr (kLayout == Layout::kF32) {
          values[i] = __uint_as_float(words[i]);
        } else if constexpr (kLayout == Layout::kBF16) {
          values[2 * i] = __uint_as_float(words[i] << 16);
          values[2 * i + 1] = __uint_as_float(words[i] & 0xFFFF0000);
        } else {
          values[2 * i] = Widen(__ushort_as_half(static_cast<uint16_t>(words[i])));
          values[2 * i + 1] = Widen(__ushort_as_half(static_cast<uint16_t>(words[i] >> 16)));
        }
      }
    }

    const uint4* pieces_;
  };
};

template <class Word>
__device__ void Spread(uint4 loaded, Word* words) {
  words[0] = static_cast<Word>(loaded.x);
  words[1] = static_cast<Word>(loaded.y);
  words[2] = static_cast<Word>(loaded.z);
  words[3] = static_cast<Word>(loaded.w);
}

// For quantised weights a piece is a block: eight steps of four columns.
struct RoundedInput {
  __device__ RoundedInput(const Activations& in, int64_t row, int block)
      : note(in.notes[row * in.stride + block]) {
    Spread(static_cast<const uint4*>(in.values)[2 * (row * in.stride + block)], steps);
    Spread(static_cast<const uint4*>(in.values)[2 * (row * in.stride + block) + 1], steps + 4);
  }
  Activations::Note note;
  int steps[8];
};

// With 4 bits, a word has one step in its low nibbles and the next in its high, each raised by 8.
template <int kBits>
struct QuantizedFormat {
  static constexpr InputForm kForm = InputForm::kMixed;
  static constexpr int kPiecesPerBlock = 1;
  using Input = RoundedInput;

  class Reader {
   public:
    __device__ Reader(const std::byte* weights, const MatrixView& matrix, int64_t row)
        : values_(reinterpret_cast<const uint4*>(weights + matrix.offset) +
                  row * matrix.blocks * (kBits / 4)),
          codes_(reinterpret_cast<const uint8_t*>(weights + matrix.offset + matrix.scales_at) +
                 row * matrix.blocks),
          base_(reinterpret_cast<const unsigned*>(weights + matrix.offset + matrix.bases_at)[row]) {
    }

    __device__ float Dot(int block, const Input& input) const {
      int steps[8];
      LoadSteps(block, steps);
      int sum = kBits == 4 ? -8 * (input.note.first_sum + input.note.second_sum) : 0;
#pragma unroll
      for (int i = 0; i < 8; ++i) sum = __dp4a(steps[i], input.steps[i], sum);
      return static_cast<float>(sum) * (Scale(block) * input.note.scale);
    }

    // The values are still mixed.
    __device__ void UnpackBlock(int64_t block, float (&values)[kBlock]) const {
      int steps[8];
      LoadSteps(static_cast<int>(block), steps);
      const float scale = Scale(static_cast<int>(block));
#pragma unroll
      for (int i = 0; i < kBlock; ++i) {
        const int level = static_cast<int8_t>(steps[i / 4] >> (i % 4 * 8)) - (kBits == 4 ? 8 : 0);
        values[i] = static_cast<float>(level) * scale;
      }
    }

   private:
    __device__ void LoadSteps(int block, int (&steps)[8]) const {
      if constexpr (kBits == 8) {
        Spread(__ldcs(values_ + 2 * block), steps);
        Spread(__ldcs(values_ + 2 * block + 1), steps + 4);
      } else {
        int words[4];
        Spread(__ldcs(values_ + block), words);
#pragma unroll
        for (int i = 0; i < 8; ++i) steps[i] = words[i / 2] >> (i % 2 * 4) & 0x0F0F0F0F;
      }
    }

    __device__ float Scale(int block) const {
      const unsigned code = codes_[block];
      return __uint_as_float(((code & 0x80) << 24 | (code & 0x7F) << kScaleCodeShift) + base_);
    }

    const uint4* values_;
    const uint8_t* codes_;
    unsigned base_;
  };
};

// A checkpoint's own blocks, in their common form.
template <int kBits, bool kHasCodebook = false>
struct PlainFormat {
  static constexpr InputForm kForm = InputForm::kPlain;
  static constexpr int kPiecesPerBlock = 1;
  using Input = RoundedInput;

  class Reader {
   public:
    __device__ Reader(const std::byte* weights, const MatrixView& matrix, int64_t row)
        : levels_(reinterpret_cast<const unsigned*>(weights + matrix.offset) +
                  row * matrix.blocks * kBits),
          headers_(reinterpret_cast<const unsigned*>(weights + matrix.offset + matrix.scales_at +
                                                     row * matrix.scale_bytes)),
          header_words_(static_cast<int>(matrix.header_words)),
          scales_(static_cast<Scales>(matrix.scales)),
          zero_(matrix.zero),
          low_codes_(matrix.codebook[0]),
          high_codes_(matrix.codebook[1]) {}

    __device__ float Dot(int block, const Input& input) const {
      int steps[8];
      LoadSteps(block, steps);
      float total = 0;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int inputs = half == 0 ? input.note.first_sum : input.note.second_sum;
        int sum = -zero_ * inputs;
#pragma unroll
        for (int i = 4 * half; i < 4 * half + 4; ++i) sum = __dp4a(steps[i], input.steps[i], sum);
        const Group group = GroupAt(block, half);
        total += group.scale * static_cast<float>(sum) - group.min * static_cast<float>(inputs);
      }
      return total * input.note.scale;
    }

    __device__ void UnpackBlock(int64_t block, float (&values)[kBlock]) const {
      int steps[8];
      LoadSteps(static_cast<int>(block), steps);
      const Group groups[] = {GroupAt(static_cast<int>(block), 0),
                              GroupAt(static_cast<int>(block), 1)};
#pragma unroll
      for (int i = 0; i < kBlock; ++i) {
        const int level = static_cast<int8_t>(steps[i / 4] >> (i % 4 * 8)) - zero_;
        values[i] = static_cast<float>(level) * groups[i / 16].scale - groups[i / 16].min;
      }
    }

   private:
    __device__ void LoadSteps(int block, int (&steps)[8]) const {
      const unsigned* first = levels_ + block * kBits;
      unsigned words[kBits];
#pragma unroll
      for (int i = 0; i < kBits; i += kBits % 4 == 0 ? 4 : 1) {
        if constexpr (kBits % 4 == 0) {
          Spread(__ldcs(reinterpret_cast<const uint4*>(first + i)), words + i);
        } else {
          words[i] = first[i];
        }
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const unsigned levels = StepOf<kBits>(words, i);
        steps[i] = static_cast<int>(kHasCodebook ? LookUp(levels) : levels);
      }
    }

    // A byte permutation picks among eight bytes, so each half of the table takes one.
    __device__ unsigned LookUp(unsigned codes) const {
      const unsigned pairs = codes | codes >> 4;
      const unsigned nibbles = (pairs & 0xFF) | (pairs >> 8 & 0xFF00);
      const auto pick = [&](uint64_t table) {
        return __byte_perm(static_cast<unsigned>(table), static_cast<unsigned>(table >> 32),
                           nibbles & 0x7777);
      };
      return __byte_perm(pick(low_codes_), pick(high_codes_), 0x3210 | (nibbles & 0x8888) >> 1);
    }

    __device__ Group GroupAt(int block, int half) const {
      return GroupOf(scales_, headers_ + block / kRunBlocks * header_words_,
                     static_cast<int>(block % kRunBlocks), half,
                     [](uint16_t bits) { return Widen(__ushort_as_half(bits)); });
    }

    const unsigned* levels_;
    const unsigned* headers_;
    int header_words_;
    Scales scales_;
    int zero_;
    uint64_t low_codes_;
    uint64_t high_codes_;
  };
};

template <class Job>
auto WithScheme(const Scheme& scheme, Job job) {
  if (scheme.codebook != Codebook::kNone) return job(PlainFormat<4, true>());
  switch (scheme.bits) {
    case 2:
      return job(PlainFormat<2>());
    case 3:
      return job(PlainFormat<3>());
    case 4:
      return job(PlainFormat<4>());
    case 5:
      return job(PlainFormat<5>());
    case 6:
      return job(PlainFormat<6>());
    default:
      return job(PlainFormat<8>());
  }
}

// Calls job with a value of the format that reads `layout`.
template <class Job>
auto WithFormat(Layout layout, Job job) {
  switch (layout) {
    case Layout::kF32:
      return job(FloatFormat<Layout::kF32>());
    case Layout::kF16:
      return job(FloatFormat<Layout::kF16>());
    case Layout::kBF16:
      return job(FloatFormat<Layout::kBF16>());
    case Layout::kQ8:
      return job(QuantizedFormat<8>());
    case Layout::kQ4:
      return job(QuantizedFormat<4>());
    default:
      return WithScheme(InfoOf(TypeOf(layout)).scheme, job);
  }
}

// Of the floats that lie `at` bytes into some weights, where 0 means that there are none.
__device__ inline float BiasOf(const std::byte* weights, int64_t at, int64_t index) {
  return at == 0 ? 0 : reinterpret_cast<const float*>(weights + at)[index];
}

// What a feed-forward block makes of one unit. `gate` is not read for ReLU.
__device__ inline float Activate(int64_t activation, float gate, float up) {
  switch (static_cast<Activation>(activation)) {
    case Activation::kRelu:
      return up < 0 ? 0 : up;  // fmaxf would lose a NaN
    case Activation::kGatedGelu:
      return gate * 0.5F * erfcf(gate * -0.70710678F) * up;
    case Activation::kGatedGeluTanh:
      return gate * 0.5F * (1 + tanhf(0.79788456F * gate * (1 + 0.044715F * gate * gate))) * up;
    case Activation::kClampedSwiglu:
      gate = gate > kSwigluLimit ? kSwigluLimit : gate;
      return gate / (1 + expf(-kSwigluSharpness * gate)) * (Clamp(up, kSwigluLimit) + 1);
    default:
      return gate / (1 + expf(-gate)) * up;
  }
}

}  // namespace mx::cuda
