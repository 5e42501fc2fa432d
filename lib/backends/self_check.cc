#include "backends/self_check.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <tuple>
#include <vector>

#include "backends/random_matrix.h"
#include "base/error.h"

namespace mx {
namespace {

constexpr int64_t kExperts = 6;
// A backend may have one kernel for a few rows and another for many.
constexpr int64_t kRowCounts[] = {2, 17};
// Of a result's length. It leaves room for 16-bit arithmetic, and for rounding activations or not.
constexpr double kTolerance = 0.03;

// Sizes are awkward, but stored blocks must be whole.
int64_t Fitting(Layout layout, int64_t size) {
  return FormOf(layout) == InputForm::kPlain ? RoundUp(size, InfoOf(TypeOf(layout)).values) : size;
}

// Makes the same inputs on any backend, and collects results.
class Trial {
 public:
  Trial(Backend& backend, Layout layout)
      : backend(backend), width(Fitting(layout, 72)), inner(Fitting(layout, 41)), layout_(layout) {}

  Rows Empty(int64_t count, int64_t columns) {
    return rows_.emplace_back(backend.AllocateRows(count, columns));
  }

  // Its values are near 1 in size.
  Rows Random(int64_t count, int64_t columns) {
    std::vector<float> values(count * columns);
    RandomMatrix({nullptr, 0, DType::kF32, count * columns, 1}, ++seed_)
        .ReadAsFloats(values.data());
    const Rows rows = Empty(count, columns);
    backend.Write({values.data(), count, columns, columns}, rows);
    return rows;
  }

  const Weights& Vector(std::span<const float> values) {
    return Hold(backend.LoadVector(MatrixOf(values, std::ssize(values))));
  }
  const Weights& Vector(int64_t size) { return Hold(backend.LoadVector(Source(1, size))); }
  const Weights& Matrix(int64_t rows, int64_t columns) {
    return Hold(backend.LoadMatrix(Source(rows, columns), Format()));
  }
  std::span<const std::unique_ptr<Weights>> TwoMatrices(int64_t rows, int64_t columns) {
    Matrix(rows, columns);
    Matrix(rows, columns);
    return std::span(weights_).last(2);
  }
  const Weights& Block(Activation activation) {
    FeedForwardSource block = {
        activation == Activation::kRelu ? MatrixSource() : Source(inner, width),
        Source(inner, width), Source(width, inner), activation};
    if (activation == Activation::kClampedSwiglu) {
      block.biases = {Source(1, inner), Source(1, inner), Source(1, width)};
    }
    return Hold(backend.LoadFeedForward(block, Format()));
  }

  void Report(Rows rows) {
    const Rows host = backend.Read(rows);
    std::vector<float>& values = results.emplace_back();
    for (int64_t row = 0; row < host.count; ++row) {
      values.insert(values.end(), host[row], host[row] + host.width);
    }
  }

  Backend& backend;
  const int64_t width;
  const int64_t inner;
  std::vector<std::vector<float>> results;

 private:
  MatrixSource Source(int64_t rows, int64_t columns) {
    const DType type = FormOf(layout_) == InputForm::kMixed ? DType::kBF16 : TypeOf(layout_);
    return RandomMatrix(
        {nullptr, 0, rows == 1 && HasBlocks(type) ? DType::kF32 : type, rows, columns}, ++seed_);
  }

  WeightFormat Format() const {
    if (FormOf(layout_) != InputForm::kMixed) return WeightFormat::kStored;
    return layout_ == Layout::kQ8 ? WeightFormat::kQ8 : WeightFormat::kQ4;
  }

  const Weights& Hold(std::unique_ptr<Weights> weights) {
    return *weights_.emplace_back(std::move(weights));
  }

  Layout layout_;
  uint64_t seed_ = 0;
  std::vector<OwnedRows> rows_;
  std::vector<std::unique_ptr<Weights>> weights_;
};

void TryEmbed(Trial& trial) {
  const Rows out = trial.Empty(3, trial.width);
  trial.backend.Embed(trial.Matrix(trial.inner, trial.width), std::array{40, 0, 17}, 2, out);
  trial.Report(out);
}

void TryLinear(Trial& trial) {
  const Weights& first = trial.Matrix(trial.inner, trial.width);
  const Weights& second = trial.Matrix(3, trial.width);
  for (const int64_t count : kRowCounts) {
    const std::array projections = {Projection{&first, trial.Empty(count, trial.inner)},
                                    Projection{&second, trial.Empty(count, 3)}};
    trial.backend.Linear(trial.Random(count, trial.width), projections);
    for (const Projection& projection : projections) trial.Report(projection.out);
    const Rows by_head = trial.Empty(count, 6);
    trial.backend.LinearByHead(Heads::Of(trial.Random(count, 2 * trial.width), 2),
                               trial.TwoMatrices(3, trial.width), Heads::Of(by_head, 2));
    trial.Report(by_head);
  }
}

void TryFeedForward(Trial& trial) {
  for (const Activation activation :
       {Activation::kGatedSilu, Activation::kRelu, Activation::kGatedGeluTanh,
        Activation::kGatedGelu, Activation::kClampedSwiglu}) {
    const Weights& block = trial.Block(activation);
    for (const int64_t count : kRowCounts) {
      const Rows out = trial.Empty(count, trial.width);
      trial.backend.FeedForward(trial.Random(count, trial.width), block, out);
      trial.Report(out);
    }
  }
}

void TryRowOperations(Trial& trial) {
  const Rows x = trial.Random(3, trial.width);
  const Rows y = trial.Empty(3, trial.width);
  trial.backend.Norm(Heads::Of(x), trial.Vector(trial.width), {0.25F}, Heads::Of(y));
  trial.backend.Shift(&trial.Vector(trial.width), 2, y);
  trial.backend.Norm(Heads::Of(y, 2, 1, 9), trial.Vector(9), {0.25F, true}, Heads::Of(y, 2, 1, 9));
  trial.backend.CopyHeads(Heads::Of(y, 2, 0, 5), 2, Heads::Of(x, 2, 3, 5));
  trial.backend.AddGated(y, trial.Random(3, 1), x);
  trial.backend.Add(y, 0.5F, x);
  trial.backend.Scale(3, x);
  trial.backend.Gather(x, std::array{2, 0}, y.First(2));
  trial.backend.Scatter(y, std::array{1, 2, 0}, x);
  trial.Report(x);
}

void TryMixing(Trial& trial) {
  constexpr int64_t kRows = 3;
  Backend& backend = trial.backend;
  std::vector<const Weights*> experts(kExperts);
  std::ranges::generate(experts, [&] { return &trial.Block(Activation::kGatedSilu); });
  const Weights& bias = trial.Vector(kExperts);
  const Rows in = trial.Random(kRows, trial.width);
  const Rows outputs = trial.Empty(2 * kRows, trial.width);
  for (const bool resident : {false, true}) {
    const Rows logits = trial.Random(kRows, kExperts);
    const Rows total = trial.Empty(kRows, trial.width);
    std::vector<Choice> choices(2 * kRows);
    std::vector<float> probabilities(kRows * kExperts);
    const RouterRule rule = {resident, !resident, resident ? 1 : 2, 1};
    const Routing routing = {logits, &bias,   resident ? nullptr : &bias,
                             rule,   choices, probabilities};
    if (!resident || !backend.TryMixResident({routing, experts, in, outputs, 0.5F, total})) {
      backend.Route(routing);
      for (int32_t slot = 0; slot < std::ssize(choices); ++slot) {
        choices[slot].slot = slot;
        backend.FeedForward(in.Slice(slot / 2, 1), *experts.at(choices[slot].expert),
                            outputs.Slice(slot, 1));
      }
      backend.Combine(outputs, choices, 0.5F, total);
    }
    trial.Report(total);
    trial.results.push_back(probabilities);
  }
}

// A long chunk, then one more token, then queries that see it all.
void TryAttention(Trial& trial) {
  constexpr int64_t kLength = kPagePositions + 6;
  constexpr AttentionShape kShape = {.layers = 2,
                                     .heads = 2,
                                     .kv_heads = 1,
                                     .head_size = 6,
                                     .window = 0,
                                     .scale = 0.7F,
                                     .bias_reach = kPagePositions + 2};
  Backend& backend = trial.backend;
  std::vector<float> biases;
  for (int64_t i = 0; i < kShape.heads * (2 * kShape.bias_reach + 1); ++i) {
    const int64_t distance = i % (2 * kShape.bias_reach + 1) - kShape.bias_reach;
    biases.push_back(static_cast<float>(std::clamp<int64_t>(distance, -2, 2)));
  }
  const Weights& bias = trial.Vector(biases);
  const std::array pages = {backend.AllocateKvPage(kShape), backend.AllocateKvPage(kShape)};
  for (const auto& [first, count, causal] :
       std::initializer_list<std::tuple<int64_t, int64_t, bool>>{
           {0, kLength, true}, {kLength, 1, true}, {0, 2, false}}) {
    const SequenceRows rows = {0, count, first, pages, causal ? first + count : kLength + 1};
    AttentionInputs in = {.sequences = {&rows, 1}, .causal = causal};
    in.queries = trial.Random(count, kShape.heads * kShape.head_size);
    if (causal) {
      in.rotations = trial.Empty(count, kShape.head_size);
      backend.Rotations(in.sequences, std::array{1.0F, 0.1F, 0.01F}, in.rotations);
      in.distance_bias = &bias;
      in.keys = trial.Random(count, kShape.head_size);
      in.values = trial.Random(count, kShape.head_size);
    }
    const Rows out = trial.Empty(count, in.queries.width);
    backend.Attend(kShape, 1, in, out);
    trial.Report(out);
  }
}

void TryLatentAttention(Trial& trial) {
  constexpr AttentionShape kShape = {.layers = 1,
                                     .heads = 2,
                                     .kv_heads = 1,
                                     .head_size = 7,
                                     .scale = 0.7F,
                                     .latent_size = 5,
                                     .score_cap = 2};
  constexpr int64_t kLength = kPagePositions + 2;
  Backend& backend = trial.backend;
  const std::array pages = {backend.AllocateKvPage(kShape), backend.AllocateKvPage(kShape)};
  for (const auto& [first, count] : {std::pair<int64_t, int64_t>(0, kLength), {kLength, 1}}) {
    const SequenceRows rows = {0, count, first, pages, first + count};
    const AttentionInputs in = {.sequences = {&rows, 1},
                                .rotations = trial.Empty(count, 2),
                                .sinks = &trial.Vector(std::array{3.0F, 4.0F}),
                                .queries = trial.Random(count, kShape.heads * kShape.head_size),
                                .keys = trial.Random(count, kShape.head_size)};
    backend.Rotations(in.sequences, std::array{0.1F}, in.rotations);
    const Rows out = trial.Empty(count, kShape.heads * kShape.latent_size);
    backend.Attend(kShape, 0, in, out);
    trial.Report(out);
  }
}

struct Operation {
  const char* name;
  void (*run)(Trial&);
  bool reads_matrices;
  bool for_experts = false;
};

constexpr Operation kOperations[] = {
    {"row operations", TryRowOperations, false, true},
    {"embedding", TryEmbed, true},
    {"linear layers", TryLinear, true},
    {"feed-forward blocks", TryFeedForward, true, true},
    {"routing and mixing", TryMixing, false},
    {"attention", TryAttention, false},
    {"latent attention", TryLatentAttention, false},
};

std::vector<std::vector<float>> ResultsOf(const Operation& operation, Backend& backend,
                                          Layout layout) {
  Trial trial(backend, layout);
  const QueueScope queued(backend);
  operation.run(trial);
  return std::move(trial.results);
}

}  // namespace

void CheckAgainst(Backend& reference, Backend& tested, std::string_view name,
                  std::span<const Layout> layouts, bool trunk) {
  for (const Operation& operation : kOperations) {
    if (!trunk && !operation.for_experts) continue;
    for (const Layout layout : operation.reads_matrices ? layouts : layouts.first(1)) {
      const auto expected = ResultsOf(operation, reference, layout);
      const auto actual = ResultsOf(operation, tested, layout);
      for (size_t i = 0; i < expected.size(); ++i) {
        const double error = RelativeError(actual[i], expected[i]);
        if (error <= kTolerance) continue;
        Fail(Code::kDevice,
             "{} failed its self-check: in {} (result {}, {} weights) it differs from the CPU by "
             "{:g} of the result's length",
             name, operation.name, i, LayoutName(layout), error);
      }
    }
  }
}

double RelativeError(std::span<const float> actual, std::span<const float> expected) {
  double error = 0;
  double length = 0;
  for (const auto [got, wanted] : std::views::zip(actual, expected)) {
    error += std::pow(double{got} - wanted, 2);
    length += std::pow(wanted, 2);
  }
  return error == 0 ? 0 : std::sqrt(error / length);
}

}  // namespace mx
