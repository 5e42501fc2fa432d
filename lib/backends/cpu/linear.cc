#include "backends/cpu/linear.h"

#include <algorithm>
#include <utility>

#include "backends/cpu/multiply.h"
#include "backends/cpu/row_math.h"
#include "backends/cpu/weights.h"

namespace mx::cpu {
namespace {

// Threads take matrix rows in units that fill the widest tile.
constexpr int64_t kUnitRows = 64;
// Gate and up results wait for the activation in strips that stay in cache.
constexpr int64_t kStripFloats = 16384;

// Splits the rows of several matrices among the crew, as one range so that no thread idles at the
// end of each. Calls job(matrix, first row, last row, hand).
template <class RowsOf, class Job>
void ForEachRowRange(const Crew& crew, int64_t matrices, RowsOf rows_of, Job job) {
  int64_t total = 0;
  for (int64_t m = 0; m < matrices; ++m) total += RoundUp(rows_of(m), kUnitRows);
  crew.ParallelFor(total, kUnitRows, [&](int64_t begin, int64_t end, int hand) {
    for (int64_t m = 0, start = 0; start < end; start += RoundUp(rows_of(m++), kUnitRows)) {
      const int64_t first = std::max<int64_t>(begin - start, 0);
      const int64_t last = std::min(end - start, rows_of(m));
      if (first < last) job(m, first, last, hand);
    }
  });
}

int64_t InputRowBytes(InputForm form, int64_t width) {
  if (form == InputForm::kFloats) return RowStride(width) * int64_t{sizeof(float)};
  return RoundUp(CeilDiv(width, kBlock) * InputBlockBytes(form), 64) + 64;
}

// How many rows' worth of terms the sparse kernel gets through in the dense one's time, as measured
// on t5-small. A few dense rows cost no more than one, since they wait on the same memory.
double SparseBudget(int64_t rows) {
  const auto count = static_cast<double>(rows);
  return std::max(0.35, count * std::min(0.15, count / 256));
}

}  // namespace

void LinearRunner::Prepare(Rows in, std::span<const ExpertTask> tasks, const PackedMatrix& matrix) {
  const InputForm form = FormOf(matrix.layout);
  Prepared& prepared = prepared_[static_cast<size_t>(form)];
  if (matrix.rows == 0 || std::exchange(prepared.ready, true)) return;
  Inputs inputs = {reinterpret_cast<std::byte*>(in.data), in.stride * int64_t{sizeof(float)}};
  if (form != InputForm::kFloats) {
    inputs.row_bytes = InputRowBytes(form, in.width);
    inputs.data = prepared.memory.Reserve<std::byte>(in.count * inputs.row_bytes);
    crew_.ParallelFor(in.count, RowGrain(in.width), [&](int64_t begin, int64_t end, int) {
      QuantizeRows(form, in.Slice(begin, end - begin), inputs[begin], inputs.row_bytes);
    });
  }
  prepared.rows.clear();
  for (int64_t row = 0; tasks.empty() && row < in.count; ++row)
    prepared.rows.push_back(inputs[row]);
  for (const ExpertTask& task : tasks) {
    for (const int32_t row : task.input_rows) prepared.rows.push_back(inputs[row]);
  }
}

void LinearRunner::Project(Rows in, std::span<const Projection> projections) {
  const auto matrix = [&](int64_t index) -> const PackedMatrix& {
    return PackedWeights::Of(*projections[index].matrix).matrix();
  };
  for (Prepared& prepared : prepared_) prepared.ready = false;
  for (int64_t index = 0; index < std::ssize(projections); ++index) Prepare(in, {}, matrix(index));

  // A router has too few rows to share out, so its inputs are shared out instead.
  if (projections.size() == 1 && matrix(0).rows <= kUnitRows) {
    const Rows out = projections[0].out;
    crew_.ParallelFor(in.count, 24, [&](int64_t begin, int64_t end, int) {
      Multiply(matrix(0), 0, matrix(0).rows, InputsFor(matrix(0)).subspan(begin, end - begin),
               out[begin], out.stride);
    });
    return;
  }
  ForEachRowRange(
      crew_, std::ssize(projections), [&](int64_t index) { return matrix(index).rows; },
      [&](int64_t index, int64_t first, int64_t last, int) {
        const Rows out = projections[index].out;
        Multiply(matrix(index), first, last, InputsFor(matrix(index)), out.data + first,
                 out.stride);
      });
}

// A piece is a few rows of one head, which are copied so that they have their padding.
void LinearRunner::ProjectByHead(Heads in, std::span<const std::unique_ptr<Weights>> matrices,
                                 Heads out) {
  constexpr int64_t kPieceRows = 48;
  const int64_t pieces = CeilDiv(in.rows, kPieceRows);
  crew_.ParallelFor(in.count * pieces, 1, [&](int64_t begin, int64_t end, int hand) {
    for (int64_t piece = begin; piece < end; ++piece) {
      const int64_t head = piece / pieces;
      const int64_t first = piece % pieces * kPieceRows;
      const int64_t count = std::min(kPieceRows, in.rows - first);
      const PackedMatrix& matrix = PackedWeights::Of(*matrices[head]).matrix();
      const InputForm form = FormOf(matrix.layout);
      const int64_t stride = RowStride(std::max(in.width, out.width));
      const Rows copies = {strips_[hand].Reserve<float>(3 * count * stride), count, in.width,
                           stride};
      const Rows results = copies.Slice(count, count);
      const Inputs inputs = {
          reinterpret_cast<std::byte*>(copies[form == InputForm::kFloats ? 0 : 2 * count]),
          stride * int64_t{sizeof(float)}};

      std::array<const void*, kPieceRows> rows{};
      for (int64_t i = 0; i < count; ++i) {
        std::fill(std::copy_n(in.At(first + i, head), in.width, copies[i]),
                  copies[i] + RoundUp(in.width, kBlock), 0);
        rows[i] = inputs[i];
      }
      if (form != InputForm::kFloats) QuantizeRows(form, copies, inputs.data, inputs.row_bytes);
      Multiply(matrix, 0, matrix.rows, std::span(rows).first(count), results.data, stride);
      for (int64_t i = 0; i < count; ++i)
        std::copy_n(results[i], out.width, out.At(first + i, head));
    }
  });
}

void LinearRunner::ComputeHidden(const ExpertTask& task, int64_t first_input, int64_t first,
                                 int64_t last, Inputs hidden, int hand) {
  const PackedWeights& weights = PackedWeights::Of(*task.expert);
  const InputForm form = FormOf(weights.down().layout);
  const int64_t count = std::ssize(task.input_rows);
  const int64_t strip = RoundUp(CeilDiv(kStripFloats, count), kUnitRows);
  float* gate = strips_[hand].Reserve<float>(2 * count * strip);
  float* up = gate + count * strip;
  for (; first < last; first += strip) {
    const int64_t width = std::min(strip, last - first);
    const auto multiply = [&](const PackedMatrix& matrix, float* out) {
      Multiply(matrix, first, first + width, InputsFor(matrix).subspan(first_input, count), out,
               strip);
    };
    if (weights.gate().rows > 0) multiply(weights.gate(), gate);
    multiply(weights.up(), up);
    for (int64_t i = 0; i < count; ++i) {
      float* row = gate + i * strip;
      if (weights.biases()[0] != nullptr) {
        AddScaled(weights.biases()[0] + first, 1, width, row);
        AddScaled(weights.biases()[1] + first, 1, width, up + i * strip);
      }
      if (form == InputForm::kFloats) {
        Activate(weights.activation(), row, up + i * strip, width,
                 reinterpret_cast<float*>(hidden[i]) + first);
        continue;
      }
      Activate(weights.activation(), row, up + i * strip, width, row);
      std::fill(row + width, row + RoundUp(width, kBlock), 0);
    }
    if (form == InputForm::kFloats) continue;
    QuantizeRows(form, {gate, count, width, strip},
                 hidden[0] + first / kBlock * InputBlockBytes(form), hidden.row_bytes);
  }
}

void LinearRunner::FindNonzeros(int64_t width) {
  const int64_t count = std::ssize(hidden_rows_);
  auto* lists = nonzero_columns_.Reserve<int32_t>(count * RowStride(width));
  nonzeros_.resize(count);
  crew_.ParallelFor(count, RowGrain(width), [&](int64_t begin, int64_t end, int) {
    for (int64_t row = begin; row < end; ++row) {
      int32_t* list = lists + row * RowStride(width);
      const auto* values = static_cast<const float*>(hidden_rows_[row]);
      nonzeros_[row] = {list, list + ListNonzeros(values, width, list)};
    }
  });
}

bool LinearRunner::MultiplyIfSparse(const PackedMatrix& down, int64_t first, int64_t last,
                                    int64_t first_hidden, Rows out) const {
  const auto lists = std::span(nonzeros_).subspan(first_hidden, out.count);
  int64_t terms = 0;
  for (const std::span<const int32_t> list : lists) terms += std::ssize(list);
  if (static_cast<double>(terms) > SparseBudget(out.count) * static_cast<double>(down.columns)) {
    return false;
  }
  for (; first < last; first += kUnitRows) {
    for (int64_t i = 0; i < out.count; ++i) {
      MultiplySparse(down, first, std::min(first + kUnitRows, last),
                     static_cast<const float*>(hidden_rows_[first_hidden + i]), lists[i],
                     out[i] + first);
    }
  }
  return true;
}

void LinearRunner::FeedForward(Rows in, std::span<const ExpertTask> tasks, Rows out) {
  if (tasks.empty()) return;
  const PackedWeights& like = PackedWeights::Of(*tasks[0].expert);
  for (Prepared& prepared : prepared_) prepared.ready = false;
  task_starts_.clear();
  int64_t count = 0;
  int64_t row_bytes = 0;
  // Mixing a block's columns leaves none of them zero, and stored blocks are read whole.
  bool may_skip = like.activation() == Activation::kRelu;
  for (const ExpertTask& task : tasks) {
    const PackedWeights& weights = PackedWeights::Of(*task.expert);
    Prepare(in, tasks, weights.gate());
    Prepare(in, tasks, weights.up());
    task_starts_.push_back(std::exchange(count, count + std::ssize(task.input_rows)));
    const InputForm form = FormOf(weights.down().layout);
    row_bytes = std::max(row_bytes, InputRowBytes(form, like.down().columns));
    may_skip = may_skip && form == InputForm::kFloats;
  }

  const Inputs hidden = {hidden_.Reserve<std::byte>(count * row_bytes), row_bytes};
  hidden_rows_.resize(count);
  for (int64_t row = 0; row < count; ++row) hidden_rows_[row] = hidden[row];

  ForEachRowRange(
      crew_, std::ssize(tasks), [&](int64_t) { return like.up().rows; },
      [&](int64_t task, int64_t first, int64_t last, int hand) {
        ComputeHidden(tasks[task], task_starts_[task], first, last,
                      {hidden[task_starts_[task]], row_bytes}, hand);
      });
  if (may_skip) FindNonzeros(like.down().columns);
  ForEachRowRange(
      crew_, std::ssize(tasks), [&](int64_t) { return like.down().rows; },
      [&](int64_t task, int64_t first, int64_t last, int) {
        const PackedMatrix& down = PackedWeights::Of(*tasks[task].expert).down();
        const Rows results =
            out.Slice(tasks[task].first_output, std::ssize(tasks[task].input_rows));
        if (may_skip && MultiplyIfSparse(down, first, last, task_starts_[task], results)) return;
        Multiply(down, first, last,
                 std::span(hidden_rows_).subspan(task_starts_[task], results.count),
                 results.data + first, out.stride);
        const float* bias = PackedWeights::Of(*tasks[task].expert).biases()[2];
        for (int64_t i = 0; bias != nullptr && i < results.count; ++i) {
          AddScaled(bias + first, 1, last - first, results[i] + first);
        }
      });
}

}  // namespace mx::cpu
