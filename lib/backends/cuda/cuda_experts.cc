#include "backends/cuda/cuda_experts.h"

#include <numeric>

namespace mx::cuda {
namespace {

class GpuExperts : public ExpertDevice {
 public:
  GpuExperts(DeviceInfo info, WeightFormat format, CudaBackend& gpu)
      : ExpertDevice(std::move(info)),
        gpu_(gpu),
        format_(format),
        started_(NewEvent(gpu.stream().device())),
        ended_(NewEvent(gpu.stream().device())) {}

  int64_t Footprint(const ExpertSource& expert) const override {
    // The runtime hands out anything larger than this in multiples of it.
    constexpr int64_t kGranule = 2 << 20;
    const BlockShape shape = BlockShape::Of(expert.matrices, format_);
    if (!shape.runnable()) return -1;
    return shape.bytes() > kGranule / 2 ? RoundUp(shape.bytes(), kGranule) : shape.bytes();
  }

  std::vector<std::shared_ptr<const Weights>> Load(std::span<const ExpertSource> experts, bool live,
                                                   LoadProgress progress) override {
    std::vector<std::shared_ptr<const Weights>> loaded;
    for (const ExpertSource& expert : experts) {
      loaded.push_back(gpu_.loader().Load(expert.matrices, format_, live));
      progress(expert.matrices.bytes());
    }
    return loaded;
  }

  void Submit(Rows in, std::span<const ExpertTask> tasks, Rows out) override {
    Mark(started_);
    gpu_.RunExperts(in, tasks, out);
    Mark(ended_);
  }

  double Wait() override {
    gpu_.Finish();
    const OnDevice current(gpu_.stream().device());
    float milliseconds = 0;
    Check(cudaEventElapsedTime(&milliseconds, started_.get(), ended_.get()), gpu_.stream().device(),
          "time its work");
    return milliseconds / 1000.0;
  }

 protected:
  CudaBackend& gpu_;

 private:
  void Mark(const OwnedEvent& event) {
    const OnDevice current(gpu_.stream().device());
    Check(cudaEventRecord(event.get(), gpu_.stream().Flush()), gpu_.stream().device(),
          "time its work");
  }

  WeightFormat format_;
  OwnedEvent started_;
  OwnedEvent ended_;
};

// Rows are packed on the trunk's GPU, sent over, run, sent back and put in their places.
class PeerExperts : public GpuExperts {
 public:
  PeerExperts(DeviceInfo info, WeightFormat format, CudaBackend& trunk, CudaBackend& peer,
              PeerTraffic& traffic, int member)
      : GpuExperts(std::move(info), format, peer),
        trunk_(trunk),
        traffic_(traffic),
        member_(member) {}

  void Submit(Rows in, std::span<const ExpertTask> tasks, Rows out) override {
    Plan(tasks);
    out_ = out;
    try {
      MakeRoom(in.width);
      trunk_.Gather(in, input_rows_, packed_.First(count()));
      traffic_.Add({member_, BytesOf(packed_), BytesOf(inputs_), BytesOf(outputs_),
                    [this] { GpuExperts::Submit(inputs_.First(count()), tasks_, outputs_); }});
    } catch (...) {
      gpu_.Abandon();
      throw;
    }
  }

  void Start() noexcept override { traffic_.Send(); }

  double Wait() override {
    const QueueScope queued(gpu_);
    traffic_.Collect();
    trunk_.Scatter(packed_.First(count()), output_rows_, out_);
    const double seconds = GpuExperts::Wait();
    trunk_.Finish();
    return seconds;
  }

 private:
  int64_t count() const { return std::ssize(input_rows_); }

  void Plan(std::span<const ExpertTask> tasks) {
    input_rows_.clear();
    output_rows_.clear();
    for (const ExpertTask& task : tasks) {
      for (int32_t i = 0; i < std::ssize(task.input_rows); ++i) {
        input_rows_.push_back(task.input_rows[i]);
        output_rows_.push_back(static_cast<int32_t>(task.first_output + i));
      }
    }
    own_rows_.resize(count());
    std::iota(own_rows_.begin(), own_rows_.end(), 0);
    tasks_.clear();
    for (int64_t first = 0; const ExpertTask& task : tasks) {
      tasks_.push_back(
          {task.expert, std::span(own_rows_).subspan(first, task.input_rows.size()), first});
      first += std::ssize(task.input_rows);
    }
  }

  void MakeRoom(int64_t width) {
    if (count() <= outputs_.count && width == outputs_.width) return;
    outputs_ = {};
    packed_ = trunk_.AllocateRows(count() + count() / 2, width);
    inputs_ = gpu_.AllocateRows(packed_.count, width);
    outputs_ = gpu_.AllocateRows(packed_.count, width);
  }

  std::span<std::byte> BytesOf(Rows rows) const {
    return std::as_writable_bytes(std::span(rows.data, count() * rows.stride));
  }

  CudaBackend& trunk_;
  PeerTraffic& traffic_;
  int member_;
  std::vector<int32_t> input_rows_;
  std::vector<int32_t> output_rows_;
  std::vector<int32_t> own_rows_;
  std::vector<ExpertTask> tasks_;
  Rows out_;
  OwnedRows packed_;  // on the trunk's GPU
  OwnedRows inputs_;
  OwnedRows outputs_;
};

}  // namespace

std::unique_ptr<ExpertDevice> MakeTrunkExperts(DeviceInfo info, WeightFormat format,
                                               CudaBackend& trunk) {
  info.has_trunk = true;
  return std::make_unique<GpuExperts>(std::move(info), format, trunk);
}

std::unique_ptr<ExpertDevice> MakePeerExperts(DeviceInfo info, WeightFormat format,
                                              CudaBackend& trunk, CudaBackend& peer,
                                              PeerTraffic& traffic, int member) {
  return std::make_unique<PeerExperts>(std::move(info), format, trunk, peer, traffic, member);
}

}  // namespace mx::cuda
