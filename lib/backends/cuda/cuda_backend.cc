#include "backends/cuda/cuda_backend.h"

#include <algorithm>
#include <numeric>

#include "backends/cuda/row_ops.h"
#include "backends/kv_layout.h"

namespace mx::cuda {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);

}  // namespace

CudaBackend::CudaBackend(int device, const GpuOptions& options, Links& links)
    : kv_type_(options.kv),
      stream_(device, options.timeout, links),
      blas_(stream_),
      loader_(device, options),
      few_(stream_),
      many_(stream_, blas_),
      attention_(stream_, blas_, options.kv) {}

std::unique_ptr<Weights> CudaBackend::LoadVector(const MatrixSource& source) {
  return loader_.LoadVector(source);
}

std::unique_ptr<Weights> CudaBackend::LoadMatrix(const MatrixSource& source, WeightFormat format) {
  return loader_.Load({{}, source, {}}, format, /*live=*/false);
}

std::unique_ptr<Weights> CudaBackend::LoadFeedForward(const FeedForwardSource& source,
                                                      WeightFormat format) {
  return loader_.Load(source, format, /*live=*/false);
}

// The padding starts as zeros, and no operation writes anything else there.
OwnedRows CudaBackend::AllocateRows(int64_t count, int64_t width) {
  const int64_t bytes = count * RowStride(width) * kFloatBytes;
  if (bytes == 0) return {{nullptr, count, width, RowStride(width)}, nullptr};
  const std::shared_ptr<std::byte> memory = AllocateOnDevice(stream_.device(), bytes);
  const OnDevice current(stream_.device());
  Check(cudaMemsetAsync(memory.get(), 0, bytes, stream_.Flush()), stream_.device(), "clear memory");
  return {{reinterpret_cast<float*>(memory.get()), count, width, RowStride(width)}, memory};
}

KvPage CudaBackend::AllocateKvPage(const AttentionShape& shape) {
  const int64_t bytes = KvLayout(shape, kv_type_).page_bytes;
  // The page keeps its node of the map, so that giving it back cannot fail.
  const auto node = std::make_shared<decltype(free_pages_)::node_type>();
  {
    const std::lock_guard lock(pages_mutex_);
    if (!free_pages_.contains(bytes))
      free_pages_.emplace(bytes, AllocateOnDevice(stream_.device(), bytes));
    *node = free_pages_.extract(bytes);
  }
  return {node->mapped().get(), [this, node](std::byte*) {
            const std::lock_guard lock(pages_mutex_);
            free_pages_.insert(std::move(*node));
          }};
}

void CudaBackend::ReadKvPage(const KvPage& page, std::span<std::byte> host) {
  CopyPage(host.data(), page.get(), host.size(), cudaMemcpyDeviceToHost);
}

void CudaBackend::WriteKvPage(std::span<const std::byte> host, const KvPage& page) {
  CopyPage(page.get(), host.data(), host.size(), cudaMemcpyHostToDevice);
}

// On a stream of its own, since a pass may be running on another thread.
void CudaBackend::CopyPage(std::byte* to, const std::byte* from, size_t bytes,
                           cudaMemcpyKind direction) {
  const int device = stream_.device();
  const OnDevice current(device);
  const OwnedStream stream = NewStream(device);
  Check(cudaMemcpyAsync(to, from, bytes, direction, stream.get()), device, "copy a KV page");
  Check(cudaStreamSynchronize(stream.get()), device, "copy a KV page");
}

void CudaBackend::Embed(const Weights& table, std::span<const int32_t> tokens, float scale,
                        Rows out) {
  many_.Embed(DeviceWeights::Of(table), tokens, scale, out);
}

void CudaBackend::Norm(Heads in, const Weights& weight, NormRule rule, Heads out) {
  NormHeads(stream_, in, DeviceWeights::ValuesOf(&weight), rule, out);
}

void CudaBackend::Linear(Rows in, std::span<const Projection> projections) {
  if (in.count <= kFewRows || projections[0].exact) return few_.Project(in, projections);
  many_.Project(in, projections);
}

// Each head's rows are brought together, with their padding, and taken apart again.
void CudaBackend::LinearByHead(Heads in, std::span<const std::unique_ptr<Weights>> matrices,
                               Heads out) {
  const int64_t count = in.count * in.rows;
  const int64_t stride = RowStride(std::max(in.width, out.width));
  const Rows inputs = {stream_.Reserve<float>(by_head_, 2 * count * stride), count, in.width,
                       stride};
  const Rows outputs = {inputs[count], count, out.width, stride};
  const auto as_heads = [&](Rows rows, int64_t width) {
    return Heads{rows.data, in.rows, stride, in.count, in.rows * stride, width};
  };
  CopyHeads(in, 1, as_heads(inputs, RoundUp(in.width, kBlock)));
  if (in.rows <= kFewRows) {
    jobs_.clear();
    for (int32_t row = 0; row < count; ++row) {
      jobs_.push_back({DeviceWeights::Of(*matrices[row / in.rows]).memory.get(), row, row});
    }
    few_.ProjectEach(inputs, DeviceWeights::Of(*matrices[0]).shape.up, 0, 0,
                     stream_.Upload<RowJob>(jobs_), outputs);
  }
  for (int64_t head = 0; in.rows > kFewRows && head < in.count; ++head) {
    many_.Project(
        inputs.Slice(head * in.rows, in.rows),
        std::array{Projection{matrices[head].get(), outputs.Slice(head * in.rows, in.rows)}});
  }
  CopyHeads(as_heads(outputs, out.width), 1, out);
}

void CudaBackend::FeedForward(Rows in, const Weights& block, Rows out) {
  all_rows_.resize(in.count);
  std::iota(all_rows_.begin(), all_rows_.end(), 0);
  const ExpertTask task = {.expert = &block, .input_rows = all_rows_};
  RunExperts(in, {&task, 1}, out);
}

// Experts with a few rows share one launch, as long as they are alike.
void CudaBackend::RunExperts(Rows in, std::span<const ExpertTask> tasks, Rows out) {
  const BlockShape* shape = nullptr;
  jobs_.clear();
  const auto run_jobs = [&] {
    if (jobs_.empty()) return;
    few_.FeedForward(in, *shape, stream_.Upload<RowJob>(jobs_), std::ssize(jobs_), out);
    jobs_.clear();
  };
  for (const ExpertTask& task : tasks) {
    const DeviceWeights& expert = DeviceWeights::Of(*task.expert);
    const int64_t count = std::ssize(task.input_rows);
    if (count > kFewRows) {
      many_.FeedForward(in, task.input_rows, expert, out.Slice(task.first_output, count));
      continue;
    }
    if (shape != nullptr && *shape != expert.shape) run_jobs();
    shape = &expert.shape;
    for (int64_t i = 0; i < count; ++i) {
      jobs_.push_back(
          {expert.memory.get(), task.input_rows[i], static_cast<int32_t>(task.first_output + i)});
    }
  }
  run_jobs();
}

void CudaBackend::Add(Rows in, float scale, Rows total) { AddRows(stream_, in, scale, {}, total); }

void CudaBackend::AddGated(Rows in, Rows gates, Rows total) {
  AddRows(stream_, in, 1, gates, total);
}

void CudaBackend::Shift(const Weights* bias, float limit, Rows rows) {
  if (bias != nullptr || limit != 0) ShiftRows(stream_, DeviceWeights::ValuesOf(bias), limit, rows);
}

void CudaBackend::CopyHeads(Heads in, float scale, Heads out) {
  ScaleHeads(stream_, in, scale, out);
}

void CudaBackend::Scale(float scale, Rows rows) {
  if (scale != 1) CopyHeads(Heads::Of(rows), scale, Heads::Of(rows));
}

void CudaBackend::Gather(Rows in, std::span<const int32_t> rows, Rows out) {
  CopyRows(stream_, in, stream_.Upload(rows), out.count, nullptr, out);
}

void CudaBackend::Scatter(Rows in, std::span<const int32_t> rows, Rows out) {
  CopyRows(stream_, in, nullptr, in.count, stream_.Upload(rows), out);
}

void CudaBackend::Rotations(std::span<const SequenceRows> sequences,
                            std::span<const float> frequencies, Rows out) {
  attention_.Rotations(sequences, frequencies, out);
}

void CudaBackend::Attend(const AttentionShape& shape, int64_t layer, const AttentionInputs& in,
                         Rows out) {
  attention_.Run(shape, layer, in, out);
}

void CudaBackend::Route(const Routing& routing) {
  RouteRows(stream_, routing, nullptr, nullptr);
  Finish();
}

void CudaBackend::Combine(Rows expert_outputs, std::span<const Choice> choices, float scale,
                          Rows total) {
  CombineRows(stream_, expert_outputs, stream_.Upload(choices), std::ssize(choices) / total.count,
              scale, total);
}

bool CudaBackend::TryMixResident(const ResidentLayer& layer) {
  const BlockShape& shape = DeviceWeights::Of(*layer.experts[0]).shape;
  expert_table_.clear();
  for (const Weights* expert : layer.experts) {
    if (DeviceWeights::Of(*expert).shape != shape) return false;
    expert_table_.push_back(DeviceWeights::Of(*expert).memory.get());
  }
  const int64_t count = std::ssize(layer.routing.choices);
  auto* jobs = stream_.Reserve<RowJob>(routed_jobs_, count);
  const Choice* choices =
      RouteRows(stream_, layer.routing, stream_.Upload<const std::byte*>(expert_table_), jobs);
  few_.FeedForward(layer.in, shape, jobs, count, layer.expert_outputs);
  CombineRows(stream_, layer.expert_outputs, choices, count / layer.in.count, layer.scale,
              layer.total);
  return true;
}

Rows CudaBackend::Read(Rows rows) {
  const int64_t bytes = rows.count * rows.stride * kFloatBytes;
  if (bytes > read_bytes_) {
    read_ = AllocatePinned(stream_.device(), bytes + bytes / 4);
    read_bytes_ = bytes + bytes / 4;
  }
  stream_.Finish([&](cudaStream_t stream) {
    Check(cudaMemcpyAsync(read_.get(), rows.data, bytes, cudaMemcpyDeviceToHost, stream),
          stream_.device(), "hand back rows");
  });
  rows.data = reinterpret_cast<float*>(read_.get());
  return rows;
}

// A copy straight from memory that is not pinned may wait for the stream, with no deadline.
void CudaBackend::Write(Rows host_rows, Rows out) {
  if (out.count == 0) return;
  const std::span<const float> values(host_rows.data,
                                      (out.count - 1) * host_rows.stride + out.width);
  host_rows.data = const_cast<float*>(stream_.Upload(values));
  CopyRows(stream_, host_rows, nullptr, out.count, nullptr, out);
}

}  // namespace mx::cuda
