#include "checkpoint/quantized_tensors.h"

#include <algorithm>
#include <cmath>
#include <mdspan>
#include <vector>

#include "checkpoint/blocks.h"
#include "checkpoint/conversions.h"
#include "checkpoint/packed_integers.h"
#include "checkpoint/rounding.h"
#include "checkpoint/tensor_group.h"

namespace mx {
namespace {

enum class Method : uint8_t { kPackedIntegers, kFp8, kMxfp4 };

// GPTQ's own quantize_config.json is older than the key.
Method MethodOf(const Json& scheme) {
  const std::string name = scheme["quant_method"].StringOr(scheme.Has("desc_act") ? "gptq" : "");
  if (name == "awq" || name == "gptq") return Method::kPackedIntegers;
  if (name == "fp8" || name == "fbgemm_fp8") return Method::kFp8;
  if (name == "mxfp4") return Method::kMxfp4;
  scheme["quant_method"].Or(scheme).RejectAsUnsupported();
}

// E4M3 is the top of an F16 with a smaller bias. It has no infinity, and one NaN.
const std::array<float, 256>& Fp8Values() {
  static const auto kValues = [] {
    std::array<float, 256> values{};
    for (int code = 0; code < 256; ++code) {
      values[code] = 256 * WidenF16(static_cast<uint16_t>((code & 0x80) << 8 | (code & 0x7F) << 7));
    }
    values[0x7F] = values[0xFF] = NAN;
    return values;
  }();
  return kValues;
}

// A scale covers a tile: a block that the config sizes, a row, or a whole matrix.
void JoinFp8(const Json& scheme, TensorGroup& group) {
  const Shape shape = group.ShapeOf("", 2);
  const int64_t rows = shape.end()[-2];
  const int64_t columns = shape.back();
  const int64_t matrices = CountValues(shape) / rows / columns;
  const std::string_view suffix = group.Has("_scale_inv") ? "_scale_inv" : "_scale";
  Shape scale_shape = group.ShapeOf(suffix, 0);
  int64_t tile_rows = CountValues(scale_shape) == matrices ? rows : 1;
  int64_t tile_columns = columns;
  if (const Json block = scheme["weight_block_size"]) {
    tile_rows = block.Item(0).Integer(1, INT32_MAX);
    tile_columns = block.Item(1).Integer(1, INT32_MAX);
  }
  const int64_t down = CeilDiv(rows, tile_rows);
  const int64_t across = CeilDiv(columns, tile_columns);
  if (across > 1 || CountValues(scale_shape) != matrices * down) {
    scale_shape = shape;
    scale_shape.end()[-2] = down;
    scale_shape.back() = across;
  }
  const MatrixSource scales = group.TakeFloats(suffix, scale_shape);
  const StoredTensor codes = group.Take("", "F8_E4M3", shape);

  const DType type = FinestBlocks(columns);
  const auto convert = [=, label = group.Label("")](int64_t first, int64_t count, std::byte* out) {
    const std::array<float, 256>& table = Fp8Values();
    const std::vector<uint8_t> stored =
        ReadValues<uint8_t>(codes, first * columns, count * columns);
    const std::mdspan code_rows(stored.data(), count, columns);
    const auto first_scale = [&](int64_t row) {
      return (row / rows * down + row % rows / tile_rows) * across;
    };
    std::vector<float> factors(first_scale(first + count - 1) + across - first_scale(first));
    scales.Slice(first_scale(first), std::ssize(factors)).ReadAsFloats(factors.data());
    std::vector<float> values(columns);
    for (int64_t row = 0; row < count; ++row, out += StoredBytes(type, columns)) {
      const float* factor = &factors[first_scale(first + row) - first_scale(first)];
      for (int64_t c = 0; c < columns; ++factor) {
        for (const int64_t end = std::min(c + tile_columns, columns); c < end; ++c) {
          values[c] = table[code_rows[row, c]] * *factor;
        }
      }
      if (!AllFinite(values)) Fail(Code::kNumeric, "{} has a value that is not finite", label);
      RoundValues(type, values.data(), columns, out);
    }
  };
  group.Put("", ConvertedInUnits(StoredBytes(type, columns), convert), type, shape);
}

// A byte holds neighbours here, and weights i and i + 16 in GGUF.
void JoinMxfp4(TensorGroup& group) {
  constexpr int64_t kBytes = kBlock / 2;
  Shape shape = group.ShapeOf("_blocks", 3);
  shape.back() = kBytes;
  const StoredTensor blocks = group.Take("_blocks", "U8", shape);
  shape.pop_back();
  const StoredTensor scales = group.Take("_scales", "U8", shape);
  shape.back() *= kBlock;
  const auto convert = [=](int64_t first, int64_t count, std::byte* out) {
    const auto pairs = ReadValues<std::byte>(blocks, first * kBytes, count * kBytes);
    const std::byte* in = pairs.data();
    for (const std::byte exponent : ReadValues<std::byte>(scales, first, count)) {
      *out++ = exponent;
      for (int i = 0; i < kBytes / 2; ++i) {
        *out++ = (in[i] & std::byte{0x0F}) | in[i + 8] << 4;
        *out++ = in[i] >> 4 | (in[i + 8] & std::byte{0xF0});
      }
      in += kBytes;
    }
  };
  group.Put("", ConvertedInUnits(InfoOf(DType::kMxfp4).bytes, convert), DType::kMxfp4, shape);
}

}  // namespace

void CheckQuantization(const Json& scheme) {
  if (scheme && MethodOf(scheme) == Method::kPackedIntegers) std::ignore = PackedIntegers(scheme);
}

void JoinQuantizedTensors(const Json& scheme, TensorIndex& tensors) {
  if (!scheme) return;
  const Method method = MethodOf(scheme);
  const std::string_view suffix = method == Method::kPackedIntegers ? ".qweight"
                                  : method == Method::kMxfp4        ? "_blocks"
                                                                    : "";
  std::vector<std::string> stems;
  for (const auto& [name, tensor] : tensors) {
    if (method == Method::kFp8 ? tensor.type_name == "F8_E4M3" : name.ends_with(suffix)) {
      stems.push_back(name.substr(0, name.size() - suffix.size()));
    }
  }
  for (const std::string& stem : stems) {
    TensorGroup group(tensors, stem);
    if (method == Method::kPackedIntegers) PackedIntegers(scheme).Join(group);
    if (method == Method::kFp8) JoinFp8(scheme, group);
    if (method == Method::kMxfp4) JoinMxfp4(group);
  }
  // These are for rounding activations and the KV cache to FP8, which mx does not do.
  std::erase_if(tensors, [&](const auto& entry) {
    return method == Method::kFp8 &&
           std::ranges::any_of(
               std::array{".input_scale", ".activation_scale", ".kv_scale", ".k_scale", ".v_scale"},
               [&](const char* ending) { return entry.first.ends_with(ending); });
  });
}

}  // namespace mx
