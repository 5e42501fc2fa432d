#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "backends/cuda/attention.h"
#include "backends/cuda/few_rows.h"
#include "backends/cuda/many_rows.h"
#include "backends/gpu.h"

namespace mx::cuda {

// One GPU.
class CudaBackend final : public Backend {
 public:
  CudaBackend(int device, const GpuOptions& options, Links& links);

  Stream& stream() { return stream_; }
  WeightLoader& loader() { return loader_; }
  // Queues the tasks, on rows that are in this GPU's memory.
  void RunExperts(Rows in, std::span<const ExpertTask> tasks, Rows out);

  bool on_host() const override { return false; }
  std::unique_ptr<Weights> LoadVector(const MatrixSource& source) override;
  std::unique_ptr<Weights> LoadMatrix(const MatrixSource& source, WeightFormat format) override;
  std::unique_ptr<Weights> LoadFeedForward(const FeedForwardSource& source,
                                           WeightFormat format) override;
  OwnedRows AllocateRows(int64_t count, int64_t width) override;
  KvPage AllocateKvPage(const AttentionShape& shape) override;
  void ReadKvPage(const KvPage& page, std::span<std::byte> host) override;
  void WriteKvPage(std::span<const std::byte> host, const KvPage& page) override;

  void Embed(const Weights& table, std::span<const int32_t> tokens, float scale, Rows out) override;
  void Norm(Heads in, const Weights& weight, NormRule rule, Heads out) override;
  void Linear(Rows in, std::span<const Projection> projections) override;
  void LinearByHead(Heads in, std::span<const std::unique_ptr<Weights>> matrices,
                    Heads out) override;
  void FeedForward(Rows in, const Weights& block, Rows out) override;
  void Add(Rows in, float scale, Rows total) override;
  void AddGated(Rows in, Rows gates, Rows total) override;
  void Shift(const Weights* bias, float limit, Rows rows) override;
  void CopyHeads(Heads in, float scale, Heads out) override;
  void Scale(float scale, Rows rows) override;
  void Gather(Rows in, std::span<const int32_t> rows, Rows out) override;
  void Scatter(Rows in, std::span<const int32_t> rows, Rows out) override;
  void Rotations(std::span<const SequenceRows> sequences, std::span<const float> frequencies,
                 Rows out) override;
  void Attend(const AttentionShape& shape, int64_t layer, const AttentionInputs& in,
              Rows out) override;
  void Route(const Routing& routing) override;
  void Combine(Rows expert_outputs, std::span<const Choice> choices, float scale,
               Rows total) override;
  bool TryMixResident(const ResidentLayer& layer) override;

  Rows Read(Rows rows) override;
  void Write(Rows host_rows, Rows out) override;
  void Finish() override {
    if (!stream_.idle()) stream_.Finish();
  }
  void Abandon() noexcept override { stream_.Abandon(); }

 private:
  void CopyPage(std::byte* to, const std::byte* from, size_t bytes, cudaMemcpyKind direction);

  KvType kv_type_;
  Stream stream_;
  Blas blas_;
  WeightLoader loader_;
  FewRows few_;
  ManyRows many_;
  Attention attention_;

  std::vector<int32_t> all_rows_;
  std::vector<RowJob> jobs_;
  std::vector<const std::byte*> expert_table_;
  Scratch routed_jobs_;
  Scratch by_head_;
  PinnedMemory read_;
  int64_t read_bytes_ = 0;

  // Freeing device memory waits for the whole GPU, so pages are kept for the next session.
  std::mutex pages_mutex_;
  std::multimap<int64_t, DeviceMemory> free_pages_;  // by size
};

}  // namespace mx::cuda
