#include "backends/cpu/weights.h"

#include <algorithm>
#include <utility>

#include "backends/cpu/pack.h"

namespace mx::cpu {
namespace {

int64_t BiasBytes(const MatrixSource& bias) {
  return RoundUp(bias.size(), kBlock) * int64_t{sizeof(float)};
}

}  // namespace

PackedWeights::PackedWeights(const FeedForwardSource& block, WeightFormat format,
                             MemoryBudget& budget, int numa_node)
    : unread_(block),
      lease_(budget.Take(BytesFor(block, format), "a weight matrix")),
      memory_(BytesFor(block, format)) {
  memory_.PreferNode(numa_node);
  LayOut(block, format, memory_.data());
}

PackedWeights::PackedWeights(const FeedForwardSource& block, WeightFormat format,
                             std::byte* memory) {
  LayOut(block, format, memory);
}

int64_t PackedWeights::BytesFor(const FeedForwardSource& block, WeightFormat format) {
  int64_t bytes = 0;
  for (const MatrixSource* matrix : block.matrices()) {
    bytes += PackedMatrix::ShapeOf(*matrix, format).bytes();
  }
  for (const MatrixSource& bias : block.biases) bytes += BiasBytes(bias);
  return bytes;
}

void PackedWeights::LayOut(const FeedForwardSource& block, WeightFormat format, std::byte* next) {
  activation_ = block.activation;
  for (size_t i = 0; i < matrices_.size(); ++i) {
    matrices_[i] = PackedMatrix::ShapeOf(*block.matrices()[i], format);
    matrices_[i].data = std::exchange(next, next + matrices_[i].bytes());
    if (!block.biases[i]) continue;
    biases_[i] = reinterpret_cast<float*>(std::exchange(next, next + BiasBytes(block.biases[i])));
    std::fill(biases_[i] + block.biases[i].size(), reinterpret_cast<float*>(next), 0);
  }
}

void PackedWeights::Fill(const Crew& crew) {
  for (size_t i = 0; i < matrices_.size(); ++i) {
    if (const MatrixSource& source = *unread_.matrices()[i]) Pack(source, matrices_[i], crew);
    if (biases_[i] != nullptr) unread_.biases[i].ReadAsFloats(biases_[i]);
  }
  unread_ = {};
}

VectorWeights::VectorWeights(const MatrixSource& source) : values_(RowStride(source.columns)) {
  source.ReadAsFloats(values_.data());
}

}  // namespace mx::cpu
