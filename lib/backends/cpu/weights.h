#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "backends/cpu/layout.h"
#include "base/memory.h"
#include "base/thread_team.h"

namespace mx::cpu {

// One matrix, or the gate, up and down of a feed-forward block, in one piece of host memory.
class PackedWeights : public Weights {
 public:
  // Takes the memory; Fill reads the weights into it.
  PackedWeights(const MatrixSource& matrix, WeightFormat format, MemoryBudget& budget)
      : PackedWeights(FeedForwardSource{{}, matrix, {}}, format, budget) {}
  PackedWeights(const FeedForwardSource& block, WeightFormat format, MemoryBudget& budget,
                int numa_node = -1);
  // In memory that is the caller's, who also fills it.
  PackedWeights(const FeedForwardSource& block, WeightFormat format, std::byte* memory);
  void Fill(const Crew& crew);

  static int64_t BytesFor(const FeedForwardSource& block, WeightFormat format);
  static const PackedWeights& Of(const Weights& weights) {
    return static_cast<const PackedWeights&>(weights);
  }

  const PackedMatrix& matrix() const { return up(); }
  const PackedMatrix& gate() const { return matrices_[0]; }
  const PackedMatrix& up() const { return matrices_[1]; }
  const PackedMatrix& down() const { return matrices_[2]; }
  Activation activation() const { return activation_; }
  // Of gate, up and down; null if there are none. Each is padded as a row of activations.
  const std::array<float*, 3>& biases() const { return biases_; }

 private:
  void LayOut(const FeedForwardSource& block, WeightFormat format, std::byte* next);

  FeedForwardSource unread_;
  std::array<PackedMatrix, 3> matrices_;
  std::array<float*, 3> biases_{};
  Activation activation_ = Activation::kGatedSilu;
  MemoryBudget::Lease lease_;
  Buffer memory_;
};

// Widened to F32, and padded as a row of activations.
class VectorWeights : public Weights {
 public:
  explicit VectorWeights(const MatrixSource& source);

  // Null for null.
  static const float* ValuesOf(const Weights* vector) {
    return vector != nullptr ? static_cast<const VectorWeights*>(vector)->values_.data() : nullptr;
  }

 private:
  std::vector<float> values_;
};

}  // namespace mx::cpu
