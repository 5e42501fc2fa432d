// The CUDA plugin's entry: finding GPUs, and opening a model's set of them.
#include <cstring>

#include "backends/cuda/cuda_experts.h"
#include "backends/own_plugins.h"
#include "base/digest.h"
#include "base/error.h"
#include "base/system.h"
#include "plugin_build.h"

namespace mx::cuda {
namespace {

constexpr int kOldestMajorVersion = 8;
// In CPU threads' worth. It is a guess, which a profile corrects for the planner.
constexpr double kMultiprocessorSpeed = 1;

int CountGpus() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess || status == cudaErrorNoDevice) return count;
  if (status != cudaErrorInsufficientDriver && status != cudaErrorStubLibrary) {
    Fail(Code::kDevice, "CUDA failed to start: {}", cudaGetErrorString(status));
  }
  Fail(Code::kNotFound,
       "CUDA devices need NVIDIA's driver, libcuda.so.1, for CUDA {} or later; it is missing or "
       "too old",
       CUDART_VERSION / 1000);
}

cudaDeviceProp PropertiesOf(int number) {
  cudaDeviceProp properties{};
  Check(cudaGetDeviceProperties(&properties, number), number, "describe itself");
  return properties;
}

// With all of its memory, and without starting it.
DeviceInfo DescribeGpu(int number) {
  if (const int count = CountGpus(); number >= count) {
    Fail(Code::kNotFound, "there is no device {}: CUDA finds {}", NameOf(number), count);
  }
  const cudaDeviceProp properties = PropertiesOf(number);
  DeviceInfo info = {NameOf(number), "cuda", static_cast<int64_t>(properties.totalGlobalMem),
                     kMultiprocessorSpeed * properties.multiProcessorCount};
  info.is_gpu = true;
  return info;
}

void RefuseIfOld(int number) {
  DescribeGpu(number);
  int major = 0;
  Check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, number), number,
        "describe itself");
  if (major >= kOldestMajorVersion) return;
  Fail(Code::kUnsupported, "{} has compute capability {}; mx needs {} or later", NameOf(number),
       major, kOldestMajorVersion);
}

class NcclCollective : public Collective {
 public:
  NcclCollective(NcclLinks& links, int member, Stream& stream)
      : links_(links), member_(member), stream_(stream) {}

  void AllToAll(std::span<const Transfer> sends, std::span<const Transfer> receives) override {
    moves_.clear();
    for (const auto& [peer, bytes] : sends) moves_.push_back({member_, peer, true, bytes});
    for (const auto& [peer, bytes] : receives) moves_.push_back({member_, peer, false, bytes});
    if (moves_.empty()) return;
    links_.Enqueue(moves_);
    stream_.Finish();
  }

 private:
  NcclLinks& links_;
  int member_;
  Stream& stream_;
  std::vector<NcclLinks::Move> moves_;
};

class CudaSet final : public GpuSet {
 public:
  explicit CudaSet(GpuOptions options)
      : options_(std::move(options)),
        links_(options_.network_interface, options_.timeout),
        traffic_(links_) {
    for (const int number : options_.numbers) RefuseIfOld(number);
    std::vector<NcclLinks::Member> members;
    for (const int number : options_.numbers) {
      gpus_.push_back(std::make_unique<CudaBackend>(number, options_, links_));
      members.push_back({&gpus_.back()->stream(), static_cast<int>(members.size())});
    }
    if (members.size() > 1) links_.Join(NewTicket(), members, static_cast<int>(members.size()));
  }

  // Before the streams, which may be waiting on a transfer.
  ~CudaSet() override { links_.Abort(); }

  Backend& backend(int index) override { return *gpus_[index]; }

  std::unique_ptr<ExpertDevice> OpenExperts(int index, WeightFormat format) override {
    const int number = options_.numbers[index];
    DeviceInfo info = DescribeGpu(number);
    const OnDevice current(number);
    size_t free = 0;
    size_t total = 0;
    Check(cudaMemGetInfo(&free, &total), number, "describe itself");
    info.memory_bytes = static_cast<int64_t>(free);
    if (index == 0) return MakeTrunkExperts(info, format, *gpus_[0]);
    return MakePeerExperts(info, format, *gpus_[0], *gpus_[index], traffic_, index);
  }

  // NCCL takes processes with different host ids to be on different machines.
  int64_t Identity() const override {
    const cudaDeviceProp properties = PropertiesOf(options_.numbers[0]);
    Digest digest;
    digest.Add({properties.uuid.bytes, sizeof properties.uuid.bytes});
    digest.Add(Environment("NCCL_HOSTID").value_or(""));
    return digest.value();
  }

  std::string NewTicket() override { return links_.NewTicket(); }

  std::unique_ptr<Collective> JoinRanks(const std::string& ticket, int rank, int count) override {
    const NcclLinks::Member own = {&gpus_[0]->stream(), rank};
    return std::make_unique<NcclCollective>(links_, links_.Join(ticket, {&own, 1}, count),
                                            *own.stream);
  }

 private:
  GpuOptions options_;
  NcclLinks links_;
  PeerTraffic traffic_;
  std::vector<std::unique_ptr<CudaBackend>> gpus_;
};

class Plugin final : public CudaPlugin {
 public:
  int CountDevices() const override { return CountGpus(); }
  DeviceInfo Describe(int number) const override { return DescribeGpu(number); }
  std::unique_ptr<GpuSet> Open(GpuOptions options) const override {
    return std::make_unique<CudaSet>(std::move(options));
  }
};

}  // namespace
}  // namespace mx::cuda

const void* mx_own_plugin(const char* build) {
  static const mx::cuda::Plugin plugin;
  return std::strcmp(build, MX_PLUGIN_BUILD) == 0 ? static_cast<const mx::CudaPlugin*>(&plugin)
                                                  : nullptr;
}
