#pragma once

#include <memory>

#include "backends/cuda/cuda_backend.h"
#include "backends/cuda/nccl_group.h"

namespace mx::cuda {

// The experts on the trunk's own GPU.
std::unique_ptr<ExpertDevice> MakeTrunkExperts(DeviceInfo info, WeightFormat format,
                                               CudaBackend& trunk);

// Those on another GPU, which is `member` of a group whose first is the trunk's.
std::unique_ptr<ExpertDevice> MakePeerExperts(DeviceInfo info, WeightFormat format,
                                              CudaBackend& trunk, CudaBackend& peer,
                                              NcclGroup& group, int member);

}  // namespace mx::cuda
