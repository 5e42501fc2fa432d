#include "backends/cpu/weights.h"

#include <utility>

#include "backends/cpu/pack.h"

namespace mx::cpu {

PackedWeights::PackedWeights(std::vector<MatrixSource> sources, WeightFormat format,
                             MemoryBudget& budget, int numa_node)
    : sources_(std::move(sources)) {
  int64_t bytes = 0;
  for (const MatrixSource& source : sources_) bytes += BytesFor(source, format);
  lease_ = budget.Take(bytes, "a weight matrix");
  memory_ = Buffer(bytes);
  memory_.PreferNode(numa_node);
  LayOut(sources_, format, memory_.data());
}

PackedWeights::PackedWeights(const FeedForwardSource& block, WeightFormat format, std::byte* memory)
    : activation_(block.activation) {
  LayOut(std::array{block.gate, block.up, block.down}, format, memory);
}

void PackedWeights::LayOut(std::span<const MatrixSource> sources, WeightFormat format,
                           std::byte* next) {
  for (const MatrixSource& source : sources) {
    PackedMatrix& matrix = matrices_.emplace_back(PackedMatrix::ShapeOf(source, format));
    matrix.data = std::exchange(next, next + matrix.bytes());
  }
}

void PackedWeights::Fill(const Crew& crew) {
  for (size_t i = 0; i < sources_.size(); ++i) {
    if (sources_[i]) Pack(sources_[i], matrices_[i], crew);
  }
  sources_.clear();
}

VectorWeights::VectorWeights(const MatrixSource& source) : values_(RowStride(source.columns)) {
  source.ReadAsFloats(values_.data());
}

}  // namespace mx::cpu
