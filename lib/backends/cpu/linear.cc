#include "backends/cpu/linear.h"

#include <algorithm>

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

int64_t InputRowBytes(Layout layout, int64_t width) {
  constexpr int64_t kBlockBytes = sizeof(ActivationBlock);
  return IsQuantized(layout) ? RoundUp(CeilDiv(width, kBlock) * kBlockBytes, 64) + 64
                             : RowStride(width) * int64_t{sizeof(float)};
}

// How many rows' worth of terms the sparse kernel gets through in the dense one's time, as measured
// on t5-small. A few dense rows cost no more than one, since they wait on the same memory.
double SparseBudget(int64_t rows) {
  const auto count = static_cast<double>(rows);
  return std::max(0.35, count * std::min(0.15, count / 256));
}

}  // namespace

LinearRunner::Inputs LinearRunner::PrepareInputs(Rows in, Layout layout) {
  if (!IsQuantized(layout)) {
    return {reinterpret_cast<std::byte*>(in.data), in.stride * int64_t{sizeof(float)}};
  }
  const int64_t row_bytes = InputRowBytes(layout, in.width);
  const Inputs inputs = {quantized_.Reserve<std::byte>(in.count * row_bytes), row_bytes};
  crew_.ParallelFor(in.count, RowGrain(in.width), [&](int64_t begin, int64_t end, int) {
    for (int64_t row = begin; row < end; ++row) {
      QuantizeRow(in[row], in.width, reinterpret_cast<ActivationBlock*>(inputs[row]));
    }
  });
  return inputs;
}

void LinearRunner::Project(Rows in, std::span<const Projection> projections) {
  const auto matrix = [&](int64_t index) -> const PackedMatrix& {
    return PackedWeights::Of(*projections[index].matrix).matrix();
  };
  const Inputs inputs = PrepareInputs(in, matrix(0).layout);
  input_rows_.resize(in.count);
  for (int64_t row = 0; row < in.count; ++row) input_rows_[row] = inputs[row];

  // A router has too few rows to share out, so its inputs are shared out instead.
  if (projections.size() == 1 && matrix(0).rows <= kUnitRows) {
    const Rows out = projections[0].out;
    crew_.ParallelFor(in.count, 24, [&](int64_t begin, int64_t end, int) {
      Multiply(matrix(0), 0, matrix(0).rows, std::span(input_rows_).subspan(begin, end - begin),
               out[begin], out.stride);
    });
    return;
  }
  ForEachRowRange(
      crew_, std::ssize(projections), [&](int64_t index) { return matrix(index).rows; },
      [&](int64_t index, int64_t first, int64_t last, int) {
        const Rows out = projections[index].out;
        Multiply(matrix(index), first, last, input_rows_, out.data + first, out.stride);
      });
}

void LinearRunner::ComputeHidden(const Weights& block, std::span<const void* const> inputs,
                                 int64_t first, int64_t last, Inputs hidden, int hand) {
  const PackedWeights& weights = PackedWeights::Of(block);
  const int64_t count = std::ssize(inputs);
  const int64_t strip = RoundUp(CeilDiv(kStripFloats, count), kUnitRows);
  float* gate = strips_[hand].Reserve<float>(2 * count * strip);
  float* up = gate + count * strip;
  for (; first < last; first += strip) {
    const int64_t width = std::min(strip, last - first);
    if (weights.gate().rows > 0)
      Multiply(weights.gate(), first, first + width, inputs, gate, strip);
    Multiply(weights.up(), first, first + width, inputs, up, strip);
    for (int64_t i = 0; i < count; ++i) {
      float* row = gate + i * strip;
      if (!IsQuantized(weights.down().layout)) {
        Activate(weights.activation(), row, up + i * strip, width,
                 reinterpret_cast<float*>(hidden[i]) + first);
        continue;
      }
      Activate(weights.activation(), row, up + i * strip, width, row);
      std::fill(row + width, row + RoundUp(width, kBlock), 0);
      QuantizeRow(row, width, reinterpret_cast<ActivationBlock*>(hidden[i]) + first / kBlock);
    }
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
  const Inputs inputs = PrepareInputs(in, like.up().layout);
  input_rows_.clear();
  task_starts_.clear();
  for (const ExpertTask& task : tasks) {
    task_starts_.push_back(std::ssize(input_rows_));
    for (const int32_t row : task.input_rows) input_rows_.push_back(inputs[row]);
  }

  const int64_t count = std::ssize(input_rows_);
  const int64_t row_bytes = InputRowBytes(like.down().layout, like.down().columns);
  const Inputs hidden = {hidden_.Reserve<std::byte>(count * row_bytes), row_bytes};
  hidden_rows_.resize(count);
  for (int64_t row = 0; row < count; ++row) hidden_rows_[row] = hidden[row];
  const auto part = [&](const std::vector<const void*>& rows, int64_t task) {
    return std::span(rows).subspan(task_starts_[task], tasks[task].input_rows.size());
  };

  ForEachRowRange(
      crew_, std::ssize(tasks), [&](int64_t) { return like.up().rows; },
      [&](int64_t task, int64_t first, int64_t last, int hand) {
        ComputeHidden(*tasks[task].expert, part(input_rows_, task), first, last,
                      {hidden[task_starts_[task]], row_bytes}, hand);
      });
  // Mixing a quantised block's columns leaves none of them zero.
  const bool may_skip = like.activation() == Activation::kRelu && !IsQuantized(like.down().layout);
  if (may_skip) FindNonzeros(like.down().columns);
  ForEachRowRange(
      crew_, std::ssize(tasks), [&](int64_t) { return like.down().rows; },
      [&](int64_t task, int64_t first, int64_t last, int) {
        const PackedMatrix& down = PackedWeights::Of(*tasks[task].expert).down();
        const Rows results =
            out.Slice(tasks[task].first_output, std::ssize(tasks[task].input_rows));
        if (may_skip && MultiplyIfSparse(down, first, last, task_starts_[task], results)) return;
        Multiply(down, first, last, part(hidden_rows_, task), results.data + first, out.stride);
      });
}

}  // namespace mx::cpu
