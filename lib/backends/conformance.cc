#include "backends/conformance.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <format>
#include <future>
#include <mdspan>
#include <numbers>
#include <random>
#include <ranges>
#include <vector>

#include "backends/layout.h"
#include "base/error.h"

namespace mx {
namespace {

constexpr int64_t kInputRows = 40;
constexpr float kUntouched = 12345;

// The largest error allowed in an output row, as a share of the row's length. For stored weights
// it leaves room for 16-bit arithmetic.
double Tolerance(WeightFormat format) {
  if (format == WeightFormat::kStored) return 0.01;
  return format == WeightFormat::kQ8 ? 0.04 : 0.3;
}

struct Unsupported : std::exception {};

std::vector<double> Times(const MatrixSource& matrix, const MatrixSource& bias,
                          const std::vector<double>& x) {
  std::vector<float> values(matrix.size());
  matrix.ReadAsFloats(values.data());
  std::vector<float> start(matrix.rows);
  if (bias) bias.ReadAsFloats(start.data());
  std::vector<double> y(start.begin(), start.end());
  const std::mdspan weights(values.data(), matrix.rows, matrix.columns);
  for (int64_t row = 0; row < matrix.rows; ++row) {
    for (int64_t column = 0; column < matrix.columns; ++column)
      y[row] += weights[row, column] * x[column];
  }
  return y;
}

double GateFactor(Activation activation, double v) {
  switch (activation) {
    case Activation::kRelu:
      return v > 0 ? 1 : 0;
    case Activation::kGatedGeluTanh:
      return v * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (v + 0.044715 * v * v * v))) / 2;
    case Activation::kGatedGelu:
      return v * (1 + std::erf(v / std::numbers::sqrt2)) / 2;
    case Activation::kClampedSwiglu:
      v = std::min<double>(v, kSwigluLimit);
      return v / (1 + std::exp(-kSwigluSharpness * v));
    default:
      return v / (1 + std::exp(-v));
  }
}

struct TestExpert {
  ExpertSource source;
  std::shared_ptr<const Weights> loaded;

  std::vector<double> Expected(std::span<const float> input) const {
    const std::vector<double> x(input.begin(), input.end());
    const FeedForwardSource& block = source.matrices;
    std::vector<double> inner = Times(block.up, block.biases[1], x);
    const std::vector<double> gate = block.gate ? Times(block.gate, block.biases[0], x) : inner;
    for (size_t i = 0; i < inner.size(); ++i) {
      if (block.activation == Activation::kClampedSwiglu) {
        inner[i] = std::clamp<double>(inner[i], -kSwigluLimit, kSwigluLimit) + 1;
      }
      inner[i] *= GateFactor(block.activation, gate[i]);
    }
    return Times(block.down, block.biases[2], inner);
  }
};

struct TestTask {
  const TestExpert* expert;
  std::vector<int32_t> rows;
};

// Experts of one shape on the device, and inputs for them.
class Bench {
 public:
  Bench(ExpertDevice& device, Backend& backend, WeightFormat format, int64_t hidden, int64_t inner,
        Activation activation)
      : device_(device),
        backend_(backend),
        tolerance_(Tolerance(format)),
        inner_(inner),
        activation_(activation),
        input_values_(kInputRows * RowStride(hidden)),
        inputs_{input_values_.data(), kInputRows, hidden, RowStride(hidden)} {
    std::normal_distribution<float> normal;
    for (int64_t row = 0; row < kInputRows; ++row) {
      for (float& value : inputs_.Row(row)) value = normal(random_);
    }
  }

  Rows inputs() const { return inputs_; }

  TestExpert Load(bool live = false) {
    const auto matrix = [&](int64_t rows, int64_t columns) {
      std::normal_distribution<float> normal(0, 1 / std::sqrt(static_cast<float>(columns)));
      std::vector<float> values(rows * columns);
      for (float& value : values) value = normal(random_);
      return MatrixOf(values, columns);
    };
    const int64_t hidden = inputs_.width;
    const MatrixSource gate =
        activation_ == Activation::kRelu ? MatrixSource() : matrix(inner_, hidden);
    ExpertSource source = {
        0, next_index_++, {gate, matrix(inner_, hidden), matrix(hidden, inner_), activation_}};
    if (activation_ == Activation::kClampedSwiglu) {
      const auto bias = [&](int64_t size) {
        std::normal_distribution<float> often_past_the_limit(0, kSwigluLimit);
        std::vector<float> values(size);
        for (float& value : values) value = often_past_the_limit(random_);
        return MatrixOf(values, size);
      };
      source.matrices.biases = {bias(inner_), bias(inner_), bias(hidden)};
    }
    if (device_.Footprint(source) < 0) throw Unsupported();
    return {source, device_.Load({&source, 1}, live, [](int64_t) {})[0]};
  }

  // Leaves an unused output row before each task and after the last.
  void Run(const std::vector<TestTask>& tests) const {
    std::vector<ExpertTask> tasks;
    int64_t next = 1;
    for (const TestTask& test : tests) {
      tasks.push_back({test.expert->loaded.get(), test.rows, next});
      next += std::ssize(test.rows) + 1;
    }
    const std::vector<float> inputs_before = input_values_;
    // Not the inputs' stride, so that mixing up the two shows.
    const int64_t stride = inputs_.stride + kBlock;
    std::vector<float> output_values(next * stride, kUntouched);
    const Rows outputs = {output_values.data(), next, inputs_.width, stride};
    Execute(tasks, outputs);

    if (std::memcmp(inputs_before.data(), inputs_.data, inputs_before.size() * sizeof(float)) !=
        0) {
      Fail(Code::kDevice, "the input was written to");
    }
    CheckUntouched(outputs.Row(next - 1));
    for (size_t t = 0; t < tests.size(); ++t) {
      CheckUntouched(outputs.Row(tasks[t].first_output - 1));
      for (int64_t i = 0; i < std::ssize(tests[t].rows); ++i) {
        Compare(outputs.Row(tasks[t].first_output + i),
                tests[t].expert->Expected(inputs_.Row(tests[t].rows[i])), t, i);
      }
    }
  }

 private:
  // A GPU's rows are copied to its backend and back.
  void Execute(std::span<const ExpertTask> tasks, Rows outputs) const {
    if (!device_.info().is_gpu) {
      device_.Submit(inputs_, tasks, outputs);
      device_.Wait();
      return;
    }
    const OwnedRows in = backend_.AllocateRows(inputs_.count, inputs_.width);
    const OwnedRows out = backend_.AllocateRows(outputs.count, outputs.width);
    const std::array<std::pair<Rows, Rows>, 2> mirrors = {{{inputs_, in}, {outputs, out}}};
    const QueueScope queued(backend_);
    for (const auto& [host, device] : mirrors) backend_.Write(host, device);
    device_.Submit(in, tasks, out);
    device_.Wait();
    for (const auto& [host, device] : mirrors) {
      const Rows read = backend_.Read(device);
      for (int64_t row = 0; row < host.count; ++row) std::ranges::copy(read.Row(row), host[row]);
    }
  }

  static void CheckUntouched(std::span<const float> row) {
    if (std::ranges::count(row, kUntouched) == std::ssize(row)) return;
    Fail(Code::kDevice, "an output row that no task names was written to");
  }

  void Compare(std::span<const float> actual, const std::vector<double>& expected, size_t task,
               int64_t row) const {
    double error = 0;
    double length = 0;
    for (const auto [got, wanted] : std::views::zip(actual, expected)) {
      error += std::pow(got - wanted, 2);
      length += std::pow(wanted, 2);
    }
    if (std::isnan(length) || error <= tolerance_ * tolerance_ * length) return;
    Fail(Code::kDevice, "row {} of task {} has a relative error of {:g}; the limit is {:g}", row,
         task, std::sqrt(error / length), tolerance_);
  }

  ExpertDevice& device_;
  Backend& backend_;
  double tolerance_;
  int64_t inner_;
  Activation activation_;
  std::mt19937 random_{1};
  int64_t next_index_ = 0;
  std::vector<float> input_values_;
  Rows inputs_;
};

void OneRow(Bench& bench) {
  const TestExpert expert = bench.Load();
  bench.Run({{&expert, {0}}});
}

void ScatteredRows(Bench& bench) {
  const std::vector<TestExpert> experts = {bench.Load(), bench.Load(), bench.Load()};
  std::vector<int32_t> many;
  for (int32_t row = kInputRows - 1; row > 2; --row) many.push_back(row);
  bench.Run({{&experts[2], {7, 3, 30}}, {&experts[0], many}, {&experts[1], {3}}});
}

void UnusualValues(Bench& bench) {
  const TestExpert expert = bench.Load();
  std::ranges::fill(bench.inputs().Row(1), 0);
  std::ranges::fill(bench.inputs().Row(2), NAN);
  for (float& value : bench.inputs().Row(3)) value *= 16;
  bench.Run({{&expert, {0, 1, 2, 3, 4}}});
}

void Eviction(Bench& bench) {
  TestExpert replaced = bench.Load();
  const TestExpert kept = bench.Load();
  for (int32_t round = 0; round < 3; ++round) {
    bench.Run({{&replaced, {round}}, {&kept, {round, 9}}});
    replaced.loaded.reset();
    replaced = bench.Load();
  }
}

void LoadingWhileRunning(Bench& bench) {
  const TestExpert running = bench.Load();
  std::future<TestExpert> loading = std::async(std::launch::async, [&] {
    for (int round = 0; round < 8; ++round) bench.Load(/*live=*/true);
    return bench.Load(/*live=*/true);
  });
  for (int32_t round = 0; round < 16; ++round) bench.Run({{&running, {round, round + 1}}});
  const TestExpert loaded = loading.get();
  bench.Run({{&loaded, {0}}});
}

struct Check {
  const char* name;
  void (*run)(Bench&);
  int64_t hidden = 128;
  int64_t inner = 256;
  // A device may refuse a shape or an activation, but not all of them.
  bool optional = false;
  Activation activation = Activation::kGatedSilu;
};

constexpr Check kChecks[] = {
    {"one row", OneRow},
    {"several experts on scattered rows", ScatteredRows},
    {"sizes that are multiples of nothing", ScatteredRows, 75, 131, true},
    {"a hidden size above the inner size", ScatteredRows, 512, 128, true},
    {"ReLU", ScatteredRows, 128, 256, true, Activation::kRelu},
    {"gated GELU by tanh", ScatteredRows, 128, 256, true, Activation::kGatedGeluTanh},
    {"gated GELU", ScatteredRows, 128, 256, true, Activation::kGatedGelu},
    {"clamped SwiGLU with biases", ScatteredRows, 128, 256, true, Activation::kClampedSwiglu},
    {"zero, NaN and large rows", UnusualValues},
    {"evicting and loading between batches", Eviction},
    {"loading while batches run", LoadingWhileRunning},
};

}  // namespace

ConformanceReport CheckConformance(ExpertDevice& device, Backend& backend, WeightFormat format) {
  ConformanceReport report;
  const auto fail = [&](const Check& check, std::string_view reason) {
    report.text += std::format("FAILED   {}: {}\n", check.name, reason);
    ++report.failures;
  };
  for (const Check& check : kChecks) {
    try {
      Bench bench(device, backend, format, check.hidden, check.inner, check.activation);
      check.run(bench);
      report.text += std::format("ok       {}\n", check.name);
    } catch (const Unsupported&) {
      const std::string reason =
          std::format("the device refuses such experts of {} x {}", check.hidden, check.inner);
      if (check.optional) report.text += std::format("skipped  {}: {}\n", check.name, reason);
      if (!check.optional) fail(check, reason);
    } catch (const Error& error) {
      fail(check, error.what());
    }
  }
  return report;
}

}  // namespace mx
