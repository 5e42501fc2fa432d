#include "checkpoint/packed_integers.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "checkpoint/conversions.h"
#include "checkpoint/rounding.h"

namespace mx {
namespace {

// Which of a word's nibbles holds each of AWQ's eight outputs.
constexpr std::array<int, 8> kAwqNibble = {0, 4, 1, 5, 2, 6, 3, 7};

// One matrix as it is stored. Its words run along the outputs, so converting is a transposition.
struct PackedLayer {
  PackedIntegers scheme;
  int64_t inputs = 0;
  int64_t outputs = 0;
  StoredTensor levels;
  StoredTensor zeros;
  MatrixSource scales;
  // The group of each input; empty if the groups lie in order.
  std::vector<int32_t> groups;

  int64_t GroupOf(int64_t input) const {
    if (!groups.empty()) return groups[input];
    return scheme.group_size > 0 ? input / scheme.group_size : 0;
  }

  bool FitsAffine4() const {
    return scheme.bits == 4 && groups.empty() && inputs % kBlock == 0 &&
           scheme.group_size % kBlock == 0 && scales.type != DType::kF32;
  }
};

class Unpacker {
 public:
  explicit Unpacker(const PackedLayer& layer)
      : layer_(layer),
        bits_(layer.scheme.bits),
        levels_(ReadValues<uint32_t>(layer.levels, 0, CountValues(layer.levels.shape))),
        zeros_(ReadValues<uint32_t>(layer.zeros, 0, CountValues(layer.zeros.shape))),
        scales_(layer.scales.size()) {
    layer.scales.ReadAsFloats(scales_.data());
    if (!AllFinite(scales_))
      Fail(Code::kNumeric, "{} has a quantisation scale that is not finite",
           layer.levels.file_name);
  }

  void WriteRounded(DType type, std::byte* out) const {
    std::vector<float> row(layer_.inputs);
    for (int64_t output = 0; output < layer_.outputs;
         ++output, out += StoredBytes(type, layer_.inputs)) {
      for (int64_t input = 0; input < layer_.inputs; ++input) {
        const int64_t group = layer_.GroupOf(input);
        row[input] =
            Scale(group, output) * static_cast<float>(Level(input, output) - Zero(group, output));
      }
      RoundValues(type, row.data(), layer_.inputs, out);
    }
  }

  // In tiles, so that a cache line of words is used up while it is near.
  void WriteAffine4(std::byte* out) const {
    constexpr int64_t kTileOutputs = 128;
    const int64_t blocks = layer_.inputs / kBlock;
    for (int64_t first = 0; first < layer_.outputs; first += kTileOutputs) {
      for (int64_t block = 0; block < blocks; ++block) {
        for (int64_t output = first; output < std::min(first + kTileOutputs, layer_.outputs);
             output += 8) {
          WriteEightBlocks(
              block * kBlock, output,
              out + StoredBytes(DType::kAffine4, output * layer_.inputs + block * kBlock));
        }
      }
    }
  }

 private:
  int Field(uint32_t word, int64_t index) const {
    return static_cast<int>(word >> index * bits_ & ((1U << bits_) - 1));
  }
  int64_t PerWord() const { return bits_ == 4 ? 8 : 4; }

  int AlongOutputs(const std::vector<uint32_t>& words, int64_t row, int64_t output) const {
    const int64_t place = output % PerWord();
    return Field(words[(row * layer_.outputs + output) / PerWord()],
                 layer_.scheme.is_awq ? kAwqNibble[place] : place);
  }

  int Level(int64_t input, int64_t output) const {
    if (layer_.scheme.is_awq) return AlongOutputs(levels_, input, output);
    return Field(levels_[input / PerWord() * layer_.outputs + output], input % PerWord());
  }
  int Zero(int64_t group, int64_t output) const {
    return Field(AlongOutputs(zeros_, group, output) + layer_.scheme.zero_offset, 0);
  }
  float Scale(int64_t group, int64_t output) const {
    return scales_[group * layer_.outputs + output];
  }

  // For eight outputs: a word for each, with the levels of eight inputs.
  std::array<uint32_t, 8> EightByEight(int64_t input, int64_t output) const {
    std::array<uint32_t, 8> words{};
    if (!layer_.scheme.is_awq) {
      std::copy_n(&levels_[input / 8 * layer_.outputs + output], 8, words.begin());
      return words;
    }
    for (int i = 0; i < 8; ++i) words[i] = levels_[((input + i) * layer_.outputs + output) / 8];
    // Swapping the off-diagonal quarters at each size transposes the nibbles.
#pragma GCC unroll 24
    for (int n = 0; n < 24; ++n) {
      const int gap = 4 >> n / 8;
      const int i = n % 8;
      if ((i & gap) != 0) continue;
      const uint32_t mask = std::array{0x0000FFFFU, 0x00FF00FFU, 0x0F0F0F0FU}[n / 8];
      const uint32_t differing = (words[i] >> 4 * gap ^ words[i + gap]) & mask;
      words[i] ^= differing << 4 * gap;
      words[i + gap] ^= differing;
    }
    std::array<uint32_t, 8> ordered{};
    for (int i = 0; i < 8; ++i) ordered[i] = words[kAwqNibble[i]];
    return ordered;
  }

  static uint64_t NibblesToBytes(uint64_t word) {
    word = (word | word << 16) & 0x0000FFFF0000FFFF;
    word = (word | word << 8) & 0x00FF00FF00FF00FF;
    return (word | word << 4) & 0x0F0F0F0F0F0F0F0F;
  }

  void WriteEightBlocks(int64_t input, int64_t output, std::byte* out) const {
    const std::array quarters = {EightByEight(input, output), EightByEight(input + 8, output),
                                 EightByEight(input + 16, output),
                                 EightByEight(input + 24, output)};
    const int64_t group = layer_.GroupOf(input);
    for (int i = 0; i < 8; ++i, out += StoredBytes(DType::kAffine4, layer_.inputs)) {
      const uint16_t scale = NarrowF16(Scale(group, output + i));
      const std::array nibbles = {
          NibblesToBytes(quarters[0][i]) | NibblesToBytes(quarters[2][i]) << 4,
          NibblesToBytes(quarters[1][i]) | NibblesToBytes(quarters[3][i]) << 4};
      std::memcpy(out, &scale, sizeof scale);
      out[2] = static_cast<std::byte>(Zero(group, output + i));
      std::memcpy(out + 3, nibbles.data(), sizeof nibbles);
    }
  }

  const PackedLayer& layer_;
  int bits_;
  std::vector<uint32_t> levels_;
  std::vector<uint32_t> zeros_;
  std::vector<float> scales_;
};

void ReadGroups(TensorGroup& group, int64_t count, PackedLayer& layer) {
  std::vector<int32_t> listed =
      ReadValues<int32_t>(group.Take(".g_idx", "I32", {layer.inputs}), 0, layer.inputs);
  bool in_order = true;
  for (int64_t input = 0; input < layer.inputs; ++input) {
    if (listed[input] < 0 || listed[input] >= count) {
      Fail(Code::kBadFile, "{} names group {} of {}", group.Label(".g_idx"), listed[input], count);
    }
    in_order = in_order && listed[input] == layer.GroupOf(input);
  }
  if (!in_order) layer.groups = std::move(listed);
}

// AutoGPTQ saves one for every layer, zero where the model has none.
void DropZeroBias(TensorGroup& group, int64_t outputs) {
  std::vector<float> bias(outputs);
  group.TakeFloats(".bias", {outputs}).ReadAsFloats(bias.data());
  if (std::ranges::count(bias, 0) == outputs) return;
  Fail(Code::kUnsupported, "{} has no place in the model", group.Label(".bias"));
}

}  // namespace

PackedIntegers::PackedIntegers(const Json& scheme)
    : is_awq(scheme["quant_method"].StringOr("gptq") == "awq") {
  const Json width = scheme["bits"].Or(scheme["w_bit"]);
  bits = static_cast<int>(width.Integer(1, 32));
  if (bits != 4 && (is_awq || bits != 8)) width.RejectAsUnsupported();
  group_size =
      std::max<int64_t>(0, scheme["group_size"].Or(scheme["q_group_size"]).Integer(-1, INT32_MAX));

  const Json layout = scheme["checkpoint_format"].Or(scheme["version"]).Or(scheme["format"]);
  const std::string name = layout.StringOr(is_awq ? "gemm" : "gptq");
  if (is_awq ? name != "gemm" && name != "GEMM" : name != "gptq" && name != "gptq_v2")
    layout.RejectAsUnsupported();
  if (name == "gptq") zero_offset = 1;
  if (scheme["is_marlin_format"].BoolOr(false)) scheme["is_marlin_format"].RejectAsUnsupported();
  if (!scheme["zero_point"].BoolOr(true)) scheme["zero_point"].RejectAsUnsupported();
}

void PackedIntegers::Join(TensorGroup& group) const {
  const int64_t per_word = 32 / bits;
  const Shape words = group.ShapeOf(".qweight", 2);
  PackedLayer layer = {
      *this, words[0] * (is_awq ? 1 : per_word), words[1] * (is_awq ? per_word : 1), {}, {}, {},
      {}};
  if (layer.outputs % 8 != 0) {
    Fail(Code::kBadFile, "{} has {} outputs, which is not a multiple of 8", group.Label(".qweight"),
         layer.outputs);
  }
  const int64_t groups = group_size > 0 ? CeilDiv(layer.inputs, group_size) : 1;
  layer.levels = group.Take(".qweight", "I32", {words[0], words[1]});
  layer.zeros = group.Take(".qzeros", "I32", {groups, layer.outputs / per_word});
  layer.scales = group.TakeFloats(".scales", {groups, layer.outputs});
  if (group.Has(".g_idx")) ReadGroups(group, groups, layer);
  if (group.Has(".bias")) DropZeroBias(group, layer.outputs);

  const DType type = layer.FitsAffine4() ? DType::kAffine4 : FinestBlocks(layer.inputs);
  const auto convert = [layer, type](std::byte* out) {
    const Unpacker unpacker(layer);
    type == DType::kAffine4 ? unpacker.WriteAffine4(out) : unpacker.WriteRounded(type, out);
  };
  group.Put(".weight",
            ConvertedWhole(StoredBytes(type, layer.outputs * layer.inputs), convert, layer.scales),
            type, {layer.outputs, layer.inputs});
}

}  // namespace mx
