#include "backends/cuda/weights.h"

#include <bit>
#include <utility>
#include <vector>

#include "base/error.h"

namespace mx::cuda {

MatrixView ViewOf(const RowMajorLayout& layout, int64_t offset) {
  const Scheme scheme =
      FormOf(layout.layout) == InputForm::kPlain ? InfoOf(TypeOf(layout.layout)).scheme : Scheme();
  return {offset,
          layout.rows,
          layout.blocks(),
          layout.scales_at(),
          layout.scale_bytes(),
          layout.bases_at(),
          static_cast<int32_t>(scheme.scales),
          scheme.zero,
          scheme.header_words(),
          std::bit_cast<std::array<uint64_t, 2>>(LevelsOf(scheme.codebook))};
}

std::unique_ptr<Weights> WeightLoader::Load(const FeedForwardSource& source, WeightFormat format,
                                            bool live) {
  constexpr int64_t kMaxKeptBytes = 256 << 20;
  auto weights = std::make_unique<DeviceWeights>();
  const BlockShape& shape = weights->shape = BlockShape::Of(source, format);
  if (!shape.runnable()) {
    Fail(Code::kUnsupported, "{} cannot run a block whose gate and up differ in type",
         NameOf(device_));
  }
  weights->memory = AllocateOnDevice(device_, shape.bytes());

  std::byte* packed = packed_.Reserve<std::byte>(shape.bytes());
  options_.pack(source.up, format, live, packed);
  if (source.gate) options_.pack(source.gate, format, live, packed + shape.gate_at());
  if (source.down) options_.pack(source.down, format, live, packed + shape.down_at());
  auto* next_bias = reinterpret_cast<float*>(packed + shape.biases_at());
  for (const MatrixSource& bias : source.biases) {
    if (bias) bias.ReadAsFloats(std::exchange(next_bias, next_bias + bias.size()));
  }
  const OnDevice current(device_);
  Check(cudaMemcpyAsync(weights->memory.get(), packed, shape.bytes(), cudaMemcpyHostToDevice,
                        stream_.get()),
        device_, "take weights");
  Check(cudaStreamSynchronize(stream_.get()), device_, "take weights");
  if (shape.bytes() > kMaxKeptBytes) packed_ = {};
  return weights;
}

std::unique_ptr<Weights> WeightLoader::LoadVector(const MatrixSource& source) {
  std::vector<float> values(source.size());
  source.ReadAsFloats(values.data());
  return Load({{}, MatrixOf(values, source.size()), {}}, WeightFormat::kStored, /*live=*/true);
}

}  // namespace mx::cuda
