// The CPU kernels against plain arithmetic in double precision.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <vector>

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "backends/cpu/instruction_set.h"
#include "backends/cpu/multiply.h"
#include "backends/cpu/pack.h"
#include "backends/cpu/row_math.h"
#include "backends/cpu/weights.h"
#include "backends/random_matrix.h"
#include "backends/self_check.h"

namespace mx::cpu {
namespace {

struct Values : ByteSource {
  Values(int64_t rows, int64_t columns, uint32_t seed) : columns(columns), values(rows * columns) {
    InstructionSet();
    std::mt19937 random(seed);
    for (float& value : values) value = std::normal_distribution<float>()(random);
  }
  void ReadAt(int64_t offset, std::span<std::byte> out) const override {
    std::ranges::copy(std::as_bytes(std::span(values)).subspan(offset, out.size()), out.begin());
  }

  int64_t columns;
  std::vector<float> values;
};

class Packed {
 public:
  Packed(const MatrixSource& source, WeightFormat format) : weights_(source, format, budget_) {
    weights_.Fill(Crew());
  }
  Packed(const std::shared_ptr<Values>& stored, WeightFormat format)
      : Packed(
            {stored, 0, DType::kF32, std::ssize(stored->values) / stored->columns, stored->columns},
            format) {}

  const PackedMatrix& matrix() const { return weights_.matrix(); }

  std::vector<float> Row(int64_t row) const {
    std::vector<float> values(RowStride(matrix().columns));
    UnpackRow(matrix(), row, values.data());
    values.resize(matrix().columns);
    return values;
  }

  // The outputs for each row of `in`, one after another.
  std::vector<float> Times(std::span<const float> in) const {
    const int64_t width = matrix().columns;
    const int64_t count = std::ssize(in) / width;
    std::vector<std::vector<float>> padded(count, std::vector<float>(RowStride(width)));
    std::vector<std::vector<ActivationBlock>> blocks(count);
    std::vector<const void*> inputs(count);
    for (int64_t i = 0; i < count; ++i) {
      std::ranges::copy(in.subspan(i * width, width), padded[i].begin());
      blocks[i].resize(CeilDiv(width, kBlock));
      inputs[i] = padded[i].data();
      if (FormOf(matrix().layout) == InputForm::kFloats) continue;
      QuantizeRows(FormOf(matrix().layout), {padded[i].data(), 1, width, 0},
                   reinterpret_cast<std::byte*>(blocks[i].data()), 0);
      inputs[i] = blocks[i].data();
    }
    const int64_t stride = RowStride(matrix().rows);
    std::vector<float> out(count * stride);
    Multiply(matrix(), 0, matrix().rows, inputs, out.data(), stride);
    std::vector<float> result;
    for (int64_t i = 0; i < count; ++i) {
      result.insert(result.end(), &out[i * stride], &out[i * stride] + matrix().rows);
    }
    return result;
  }

 private:
  MemoryBudget budget_{0};
  PackedWeights weights_;
};

// Rounding the inputs is the only error, since the reference uses the rounded weights.
void CheckProducts(const Packed& packed, uint32_t seed, double tolerance) {
  const int64_t rows = packed.matrix().rows;
  const int64_t columns = packed.matrix().columns;
  const int64_t count = 1 + seed / 150 % 14;
  const Values in(count, columns, seed + 1);
  const std::vector<float> out = packed.Times(in.values);
  for (int64_t row = 0; row < rows; ++row) {
    const std::vector<float> weights = packed.Row(row);
    const double norm =
        std::sqrt(std::inner_product(weights.begin(), weights.end(), weights.begin(), 0.0));
    for (int64_t i = 0; i < count; ++i) {
      double expected = 0;
      for (int64_t c = 0; c < columns; ++c)
        expected += double{weights[c]} * in.values[i * columns + c];
      RC_ASSERT(std::abs(out[i * rows + row] - expected) <= tolerance * norm);
    }
  }
  const std::vector<float> alone = packed.Times(std::span(in.values).last(columns));
  RC_ASSERT(std::ranges::equal(alone, std::span(out).last(rows)));
}

RC_GTEST_PROP(Kernels, MultiplyIsAccurateAndTheSameForARowAlone, (uint32_t seed)) {
  const auto format =
      *rc::gen::element(WeightFormat::kStored, WeightFormat::kQ8, WeightFormat::kQ4);
  const int64_t columns = *rc::gen::element(1, 31, 32, 97, 160, 1030, 4200);
  CheckProducts(Packed(std::make_shared<Values>(1 + seed % 150, columns, seed), format), seed,
                format == WeightFormat::kStored ? 2e-5 : 0.06);
}

RC_GTEST_PROP(Kernels, StoredBlocksKeepTheirValuesAndMultiplyAsWell, (uint32_t seed)) {
  InstructionSet();
  const auto type = static_cast<DType>(*rc::gen::resize(
      rc::kNominalSize, rc::gen::inRange(static_cast<size_t>(DType::kQ4Zero), kDTypes.size())));
  const int64_t columns = InfoOf(type).values * *rc::gen::element(1, 3, 8, 19);
  const MatrixSource source = RandomMatrix({nullptr, 0, type, 1 + seed % 70, columns}, seed);
  const Packed packed(source, WeightFormat::kStored);
  std::vector<float> last_row(columns);
  source.Slice(source.rows - 1, 1).ReadAsFloats(last_row.data());
  RC_ASSERT(packed.Row(source.rows - 1) == last_row);
  CheckProducts(packed, seed, 0.06);
}

// A byte that holds the sum of a weight and an activation has no room to spare.
TEST(Kernels, ActivationsAtBothEndsOfTheirRangeMultiplyExactly) {
  InstructionSet();
  constexpr int64_t kRows = 40;
  constexpr int64_t kColumns = 512;
  Values in(9, kColumns, 1);
  for (float& value : in.values) value = value < 0 ? -1 : 1;
  for (const DType type : {DType::kQ4Zero, DType::kQ4One, DType::kQ4K, DType::kAffine4}) {
    const Packed packed(RandomMatrix({nullptr, 0, type, kRows, kColumns}, 1),
                        WeightFormat::kStored);
    const std::vector<float> together = packed.Times(in.values);
    for (int64_t i = 0; i < 9; ++i) {
      EXPECT_TRUE(
          std::ranges::equal(packed.Times(std::span(in.values).subspan(i * kColumns, kColumns)),
                             std::span(together).subspan(i * kRows, kRows)));
    }
  }
}

TEST(Kernels, RoundingErrorHoldsAtAnyMagnitude) {
  // Plain Q4_0 and Q8_0 rounding of normal values gives 0.086 and 0.0054.
  for (const auto& [format, limit] :
       {std::pair(WeightFormat::kQ4, 0.084), {WeightFormat::kQ8, 0.0056}}) {
    for (const float magnitude : {1e-12F, 0.02F, 1e9F}) {
      const auto stored = std::make_shared<Values>(3, 8192, 1);
      for (float& value : stored->values) value *= magnitude;
      const std::vector<float> row = Packed(stored, format).Row(2);
      EXPECT_LT(RelativeError(row, std::span(stored->values).last(8192)), limit) << magnitude;
    }
  }
}

TEST(Kernels, AnOutlierSpoilsOnlyItsOwnBlock) {
  const auto stored = std::make_shared<Values>(1, 4096, 1);
  stored->values[3] = 1000;
  const std::vector<float> row = Packed(stored, WeightFormat::kQ4).Row(0);
  EXPECT_NEAR(row[3], 1000, 30);
  EXPECT_LT(
      RelativeError(std::span(row).subspan(kBlock), std::span(stored->values).subspan(kBlock)),
      0.09);
}

TEST(Kernels, ZeroAndNonFiniteWeightsSurviveRounding) {
  for (const WeightFormat format : {WeightFormat::kQ8, WeightFormat::kQ4}) {
    const auto stored = std::make_shared<Values>(4, 64, 1);
    std::fill_n(stored->values.begin(), 64, 0);
    stored->values[64 + 40] = NAN;
    stored->values[128 + 7] = -INFINITY;
    const std::vector<float> out = Packed(stored, format).Times(Values(1, 64, 2).values);
    EXPECT_EQ(out[0], 0);
    EXPECT_FALSE(std::isfinite(out[1]));
    EXPECT_FALSE(std::isfinite(out[2]));
    EXPECT_TRUE(std::isfinite(out[3]));
  }
}

TEST(Kernels, SiluHoldsOverTheWholeRange) {
  std::vector<float> gate = {-1e30F, -200, -70, -20, -1, -1e-20F, 0, 0.5F, 20, 70, 200, 1e30F};
  const int64_t width = std::ssize(gate);
  gate.resize(kBlock);
  const std::vector<float> up(kBlock, 1);
  std::vector<float> out(kBlock);
  Activate(Activation::kGatedSilu, gate.data(), up.data(), width, out.data());
  for (int64_t i = 0; i < width; ++i) {
    const double expected = gate[i] / (1 + std::exp(-double{gate[i]}));
    EXPECT_NEAR(out[i], expected, 1e-6 * std::abs(expected) + 1e-20) << gate[i];
  }
}

}  // namespace
}  // namespace mx::cpu
