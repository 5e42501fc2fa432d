// The CUDA plugin's entry: finding GPUs, and opening a model's set of them.
#include <cstring>

#include "backends/cuda/cuda_experts.h"
#include "backends/own_plugins.h"
#include "base/error.h"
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
    Fail(Code::kDevice, "CUDA failed to start: ", cudaGetErrorString(status));
  }
  Fail(Code::kNotFound, "CUDA devices need NVIDIA's driver, libcuda.so.1, for CUDA ",
       CUDART_VERSION / 1000, " or later; it is missing or too old");
}

// With all of its memory, and without starting it.
DeviceInfo DescribeGpu(int number) {
  if (const int count = CountGpus(); number >= count) {
    Fail(Code::kNotFound, "there is no device ", NameOf(number), ": CUDA finds ", count);
  }
  cudaDeviceProp properties{};
  Check(cudaGetDeviceProperties(&properties, number), number, "describe itself");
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
  Fail(Code::kUnsupported, NameOf(number), " has compute capability ", major, "; mx needs ",
       kOldestMajorVersion, " or later");
}

class NcclCollective : public Collective {
 public:
  NcclCollective(NcclGroup& group, Stream& stream) : group_(group), stream_(stream) {}

  void AllToAll(std::span<const Transfer> sends, std::span<const Transfer> receives) override {
    moves_.clear();
    for (const Transfer& send : sends) moves_.push_back({0, send.peer, true, send.bytes});
    for (const Transfer& receive : receives)
      moves_.push_back({0, receive.peer, false, receive.bytes});
    if (moves_.empty()) return;
    group_.Enqueue(moves_);
    stream_.Finish();
  }

 private:
  NcclGroup& group_;
  Stream& stream_;
  std::vector<NcclGroup::Move> moves_;
};

class CudaSet final : public GpuSet, Links {
 public:
  explicit CudaSet(GpuOptions options) : options_(std::move(options)) {
    for (const int number : options_.numbers) RefuseIfOld(number);
    std::vector<NcclGroup::Member> members;
    for (const int number : options_.numbers) {
      gpus_.push_back(std::make_unique<CudaBackend>(number, options_, static_cast<Links&>(*this)));
      members.push_back({&gpus_.back()->stream(), static_cast<int>(members.size())});
    }
    if (members.size() > 1) Join(NewTicket(), members, static_cast<int>(members.size()));
  }

  ~CudaSet() override { groups_.clear(); }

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
    return MakePeerExperts(info, format, *gpus_[0], *gpus_[index], *groups_[0], index);
  }

  std::string NewTicket() override { return NcclGroup::NewTicket(options_.network_interface); }

  std::unique_ptr<Collective> JoinRanks(const std::string& ticket, int rank, int count) override {
    Stream& stream = gpus_[0]->stream();
    return std::make_unique<NcclCollective>(Join(ticket, {{&stream, rank}}, count), stream);
  }

 private:
  NcclGroup& Join(const std::string& ticket, const std::vector<NcclGroup::Member>& members,
                  int count) {
    return *groups_.emplace_back(std::make_unique<NcclGroup>(
        ticket, members, count, options_.network_interface, options_.timeout));
  }

  void ThrowIfFailed() override {
    for (const auto& group : groups_) group->ThrowIfNewlyFailed();
  }

  void Abort() noexcept override {
    for (const auto& group : groups_) group->Abort();
  }

  GpuOptions options_;
  // That of this process's GPUs if there are several, then that of the ranks.
  std::vector<std::unique_ptr<NcclGroup>> groups_;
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
