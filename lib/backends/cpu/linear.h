#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "backends/backend.h"
#include "backends/cpu/layout.h"
#include "backends/expert_device.h"
#include "base/memory.h"
#include "base/thread_team.h"

namespace mx::cpu {

// Spreads linear layers and feed-forward blocks over a crew, and owns their scratch space.
class LinearRunner {
 public:
  explicit LinearRunner(const Crew& crew) : crew_(crew), strips_(crew.size()) {}

  void Project(Rows in, std::span<const Projection> projections);
  void ProjectByHead(Heads in, std::span<const std::unique_ptr<Weights>> matrices, Heads out);
  // The tasks' blocks must be alike in shape.
  void FeedForward(Rows in, std::span<const ExpertTask> tasks, Rows out);

 private:
  // Rows in some InputForm.
  struct Inputs {
    std::byte* data;
    int64_t row_bytes;
    std::byte* operator[](int64_t row) const { return data + row * row_bytes; }
  };

  // The rows that a call multiplies, in one form.
  struct Prepared {
    bool ready = false;
    Buffer memory;
    std::vector<const void*> rows;
  };

  // Does nothing if the matrix's form is ready. With no tasks, the rows are all of `in`.
  void Prepare(Rows in, std::span<const ExpertTask> tasks, const PackedMatrix& matrix);
  std::span<const void* const> InputsFor(const PackedMatrix& matrix) const {
    return prepared_[static_cast<size_t>(FormOf(matrix.layout))].rows;
  }
  void ComputeHidden(const ExpertTask& task, int64_t first_input, int64_t first, int64_t last,
                     Inputs hidden, int hand);
  void FindNonzeros(int64_t width);
  // Skips the columns that ReLU left at zero, or returns false if too few are for that to pay.
  bool MultiplyIfSparse(const PackedMatrix& down, int64_t first, int64_t last, int64_t first_hidden,
                        Rows out) const;

  Crew crew_;
  std::array<Prepared, 3> prepared_;
  Buffer hidden_;
  std::vector<Buffer> strips_;
  std::vector<const void*> hidden_rows_;
  std::vector<int64_t> task_starts_;
  Buffer nonzero_columns_;
  std::vector<std::span<const int32_t>> nonzeros_;  // of each hidden row
};

// How many rows of `width` floats are worth handing to another thread.
constexpr int64_t RowGrain(int64_t width) { return CeilDiv(16384, width); }

}  // namespace mx::cpu
