// A checkpoint's own blocks on a GPU, against the CPU. MX_PLUGIN_DIR chooses the real plugin or the
// simulated one.
#include <vector>

#include <gtest/gtest.h>

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/pack.h"
#include "backends/own_plugins.h"
#include "backends/random_matrix.h"
#include "backends/self_check.h"

namespace mx {
namespace {

constexpr int64_t kOutputs = 5;

class Blocks : public testing::TestWithParam<int> {
 protected:
  template <class Operation>
  double ErrorOf(int64_t count, int64_t width, Operation operation) {
    const auto result_on = [&](Backend& backend) {
      const auto matrix = backend.LoadMatrix(source_, WeightFormat::kStored);
      std::vector<float> values(count * source_.columns);
      RandomMatrix({nullptr, 0, DType::kF32, std::ssize(values), 1}, 2).ReadAsFloats(values.data());
      const OwnedRows in = backend.AllocateRows(count, source_.columns);
      const OwnedRows out = backend.AllocateRows(count, width);
      const QueueScope queued(backend);
      backend.Write({values.data(), count, source_.columns, source_.columns}, in);
      operation(backend, *matrix, in, out);
      const Rows host = backend.Read(out);
      values.clear();
      for (int64_t row = 0; row < count; ++row) {
        values.insert(values.end(), host[row], host[row] + width);
      }
      return values;
    };
    return RelativeError(result_on(gpus_->backend(0)), result_on(*cpu_));
  }

  double ErrorOfProduct(int64_t count) {
    return ErrorOf(count, kOutputs, [](Backend& backend, const Weights& matrix, Rows in, Rows out) {
      backend.Linear(in, std::array{Projection{&matrix, out}});
    });
  }

  DType type_ = static_cast<DType>(GetParam());
  // More blocks than a warp has lanes and, where the type allows, a last run that is not whole.
  MatrixSource source_ =
      RandomMatrix({nullptr, 0, type_, kOutputs, RoundUp(35 * kBlock, InfoOf(type_).values)}, 1);
  MemoryBudget budget_{0};
  std::unique_ptr<Backend> cpu_ = cpu::MakeBackend(Crew(), KvType::kF16, budget_);
  std::unique_ptr<GpuSet> gpus_ = LoadCudaPlugin().Open(
      {.numbers = {0},
       .timeout = std::chrono::seconds(60),
       .network_interface = {},
       .pack = [](const MatrixSource& source, WeightFormat format, bool, std::byte* out) {
         cpu::PackRowMajor(source, format, Crew(), out);
       }});
};

TEST_P(Blocks, UnpackToTheSameValues) {
  const auto embed = [](Backend& backend, const Weights& matrix, Rows, Rows out) {
    backend.Embed(matrix, std::array{4, 0, 3}, 1, out);
  };
  EXPECT_LT(ErrorOf(3, source_.columns, embed), 1e-6);
}

// Both round the activations alike, so only the order of the sums differs.
TEST_P(Blocks, FewRowsGiveTheSameProducts) { EXPECT_LT(ErrorOfProduct(3), 1e-5); }

// The CPU rounds the activations to bytes, and cuBLAS takes both sides in BF16.
TEST_P(Blocks, ManyRowsGiveCloseProducts) { EXPECT_LT(ErrorOfProduct(kMaxResidentRows + 1), 0.01); }

TEST_P(Blocks, PassTheSelfCheck) {
  CheckAgainst(*cpu_, gpus_->backend(0), "cuda:0", std::array{static_cast<Layout>(type_)},
               /*trunk=*/false);
}

INSTANTIATE_TEST_SUITE_P(EveryType, Blocks,
                         testing::Range<int>(static_cast<int>(DType::kQ4Zero), kDTypes.size()));

}  // namespace
}  // namespace mx
