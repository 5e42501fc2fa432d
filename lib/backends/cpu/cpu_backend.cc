#include "backends/cpu/cpu_backend.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>
#include <numeric>
#include <vector>

#include "backends/cpu/attention.h"
#include "backends/cpu/instruction_set.h"
#include "backends/cpu/linear.h"
#include "backends/cpu/pack.h"
#include "backends/cpu/router.h"
#include "backends/cpu/row_math.h"
#include "backends/cpu/weights.h"
#include "backends/kv_layout.h"
#include "base/block_pool.h"

namespace mx::cpu {
namespace {

class CpuBackend : public Backend {
 public:
  CpuBackend(const Crew& crew, KvType kv_type, MemoryBudget& budget)
      : crew_(crew), kv_type_(kv_type), budget_(budget), linear_(crew), attention_(kv_type, crew) {}

  bool on_host() const override { return true; }

  std::unique_ptr<Weights> LoadVector(const MatrixSource& source) override {
    return std::make_unique<VectorWeights>(source);
  }

  std::unique_ptr<Weights> LoadMatrix(const MatrixSource& source, WeightFormat format) override {
    return Load(source, format);
  }

  std::unique_ptr<Weights> LoadFeedForward(const FeedForwardSource& source,
                                           WeightFormat format) override {
    return Load(source, format);
  }

  OwnedRows AllocateRows(int64_t count, int64_t width) override {
    const int64_t stride = RowStride(width);
    const auto memory = std::make_shared<Buffer>(count * stride * int64_t{sizeof(float)});
    return {{memory->As<float>(), count, width, stride}, memory};
  }

  KvPage AllocateKvPage(const AttentionShape& shape) override {
    const int64_t bytes = KvPageBytes(shape, kv_type_);
    const auto lease = budget_.Take(bytes, "the next page of the KV cache");
    const std::lock_guard lock(pools_mutex_);
    BlockPool& pool = kv_pools_.try_emplace(bytes, bytes).first->second;
    return {pool.Take(), [&pool, lease](std::byte* page) { pool.Give(page); }};
  }

  void ReadKvPage(const KvPage& page, std::span<std::byte> host) override {
    std::copy_n(page.get(), host.size(), host.data());
  }

  void WriteKvPage(std::span<const std::byte> host, const KvPage& page) override {
    std::ranges::copy(host, page.get());
  }

  void Embed(const Weights& table, std::span<const int32_t> tokens, float scale,
             Rows out) override {
    ForEachRow(out, [&](int64_t row) {
      UnpackRow(PackedWeights::Of(table).matrix(), tokens[row], out[row]);
    });
    Scale(scale, out);
  }

  void Norm(Heads in, const Weights& weight, NormRule rule, Heads out) override {
    const float* values = VectorWeights::ValuesOf(&weight);
    ForEachHead(in, [&](int64_t row, int64_t head) {
      Normalize({in.At(row, head), static_cast<size_t>(in.width)}, values, rule.epsilon,
                rule.centers, out.At(row, head));
    });
  }

  void Linear(Rows in, std::span<const Projection> projections) override {
    linear_.Project(in, projections);
  }

  void LinearByHead(Heads in, std::span<const std::unique_ptr<Weights>> matrices,
                    Heads out) override {
    linear_.ProjectByHead(in, matrices, out);
  }

  void FeedForward(Rows in, const Weights& block, Rows out) override {
    all_rows_.resize(in.count);
    std::iota(all_rows_.begin(), all_rows_.end(), 0);
    const ExpertTask task = {.expert = &block, .input_rows = all_rows_};
    linear_.FeedForward(in, {&task, 1}, out);
  }

  void Add(Rows in, float scale, Rows total) override {
    ForEachRow(in, [&](int64_t row) { AddScaled(in[row], scale, in.width, total[row]); });
  }

  void AddGated(Rows in, Rows gates, Rows total) override {
    ForEachRow(in, [&](int64_t row) {
      AddScaled(in[row], 1 / (1 + std::exp(-*gates[row])), in.width, total[row]);
    });
  }

  void Shift(const Weights* bias, float limit, Rows rows) override {
    if (bias == nullptr && limit == 0) return;
    ForEachRow(rows, [&](int64_t row) {
      if (bias != nullptr) AddScaled(VectorWeights::ValuesOf(bias), 1, rows.width, rows[row]);
      if (limit == 0) return;
      for (float& value : rows.Row(row)) value = std::clamp(value, -limit, limit);
    });
  }

  void CopyHeads(Heads in, float scale, Heads out) override {
    ForEachHead(in, [&](int64_t row, int64_t head) {
      std::transform(in.At(row, head), in.At(row, head) + in.width, out.At(row, head),
                     [scale](float value) { return scale * value; });
    });
  }

  void Scale(float scale, Rows rows) override {
    if (scale == 1) return;
    ForEachRow(rows, [&](int64_t row) {
      for (float& value : rows.Row(row)) value = scale == 0 ? 0 : value * scale;
    });
  }

  void Gather(Rows in, std::span<const int32_t> rows, Rows out) override {
    ForEachRow(out, [&](int64_t row) { std::copy_n(in[rows[row]], in.stride, out[row]); });
  }

  void Scatter(Rows in, std::span<const int32_t> rows, Rows out) override {
    ForEachRow(in, [&](int64_t row) { std::copy_n(in[row], in.stride, out[rows[row]]); });
  }

  void Rotations(std::span<const SequenceRows> sequences, std::span<const float> frequencies,
                 Rows out) override {
    for (const SequenceRows& sequence : sequences) {
      crew_.ParallelFor(sequence.count, 16, [&](int64_t begin, int64_t end, int) {
        for (int64_t i = begin; i < end; ++i) {
          float* row = out[sequence.first_row + i];
          for (size_t pair = 0; pair < frequencies.size(); ++pair) {
            // In F32, as the models were trained.
            const float angle = static_cast<float>(sequence.first_position + i) * frequencies[pair];
            row[pair] = std::cos(angle);
            row[frequencies.size() + pair] = std::sin(angle);
          }
        }
      });
    }
  }

  void Attend(const AttentionShape& shape, int64_t layer, const AttentionInputs& in,
              Rows out) override {
    attention_.Run(shape, layer, in, out);
  }

  void Route(const Routing& routing) override {
    const Rows logits = routing.logits;
    const std::span<Choice> choices = routing.choices;
    const float* bias = VectorWeights::ValuesOf(routing.bias);
    const size_t per_row = choices.size() / logits.count;
    crew_.ParallelFor(logits.count, 64, [&](int64_t begin, int64_t end, int) {
      for (int64_t row = begin; row < end; ++row) {
        if (bias != nullptr) AddScaled(bias, 1, logits.width, logits[row]);
        ChooseExperts(routing.rule, VectorWeights::ValuesOf(routing.choice_bias), logits.Row(row),
                      routing.probabilities.subspan(row * logits.width, logits.width),
                      choices.subspan(row * per_row, per_row));
      }
    });
  }

  void Combine(Rows expert_outputs, std::span<const Choice> choices, float scale,
               Rows total) override {
    const size_t per_row = choices.size() / total.count;
    ForEachRow(total, [&](int64_t row) {
      for (const Choice& choice : choices.subspan(row * per_row, per_row)) {
        if (choice.slot < 0) continue;
        AddScaled(expert_outputs[choice.slot], scale * choice.weight, total.width, total[row]);
      }
      // Other devices do not write the padding of their outputs.
      std::fill(total[row] + total.width, total[row] + total.stride, 0);
    });
  }

  Rows Read(Rows rows) override { return rows; }

  void Write(Rows host_rows, Rows out) override {
    ForEachRow(out, [&](int64_t row) { std::copy_n(host_rows[row], out.width, out[row]); });
  }

 private:
  template <class Sources>
  std::unique_ptr<Weights> Load(const Sources& sources, WeightFormat format) {
    auto weights = std::make_unique<PackedWeights>(sources, format, budget_);
    weights->Fill(crew_);
    return weights;
  }

  template <class Job>
  void ForEachRow(Rows rows, Job job) {
    crew_.ParallelFor(rows.count, RowGrain(rows.width), [&](int64_t begin, int64_t end, int) {
      for (int64_t row = begin; row < end; ++row) job(row);
    });
  }

  template <class Job>
  void ForEachHead(Heads heads, Job job) {
    ForEachRow({heads.data, heads.rows, heads.count * heads.width, heads.stride}, [&](int64_t row) {
      for (int64_t head = 0; head < heads.count; ++head) job(row, head);
    });
  }

  Crew crew_;
  KvType kv_type_;
  MemoryBudget& budget_;
  LinearRunner linear_;
  Attention attention_;
  std::mutex pools_mutex_;
  std::map<int64_t, BlockPool> kv_pools_;  // by page size
  std::vector<int32_t> all_rows_;
};

}  // namespace

std::unique_ptr<Backend> MakeBackend(const Crew& crew, KvType kv_type, MemoryBudget& budget) {
  InstructionSet();
  return std::make_unique<CpuBackend>(crew, kv_type, budget);
}

int64_t MatrixBytes(const MatrixSource& source, WeightFormat format) {
  return FeedForwardBytes({{}, source, {}}, format);
}

int64_t FeedForwardBytes(const FeedForwardSource& source, WeightFormat format) {
  InstructionSet();
  return PackedWeights::BytesFor(source, format);
}

int64_t KvPageBytes(const AttentionShape& shape, KvType kv_type) {
  return KvLayout(shape, kv_type).page_bytes;
}

}  // namespace mx::cpu
