#pragma once

#include <memory>

#include "backends/cuda/cuda_backend.h"
#include "backends/cuda/peer_traffic.h"

namespace mx::cuda {

// The experts on the trunk's own GPU.
std::unique_ptr<ExpertDevice> MakeTrunkExperts(DeviceInfo info, WeightFormat format,
                                               CudaBackend& trunk);

// Those on another GPU, which the traffic knows as `member`.
std::unique_ptr<ExpertDevice> MakePeerExperts(DeviceInfo info, WeightFormat format,
                                              CudaBackend& trunk, CudaBackend& peer,
                                              PeerTraffic& traffic, int member);

}  // namespace mx::cuda
