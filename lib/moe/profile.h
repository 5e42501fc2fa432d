#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "moe/placement.h"
#include "proto/stored.h"

namespace mx {

// A routing profile whose parts are known to agree with each other.
class Profile {
 public:
  // `source` is named if they do not.
  Profile(proto::RoutingProfile message, std::string_view source);

  const proto::RoutingProfile& message() const { return message_; }
  int64_t layers() const { return message_.layers_size(); }
  const SparseLayers& sparse_layers() const { return sparse_layers_; }
  int64_t experts() const { return experts_; }

  // These fail on a layer out of range.
  const proto::RoutingProfile::Layer& layer(int64_t index) const;
  std::span<const double> MeanProbabilities(int64_t index) const;
  double Balance(int64_t index) const;
  // Tokens that chose both of two experts, as a symmetric [experts][experts] matrix.
  std::vector<int64_t> PairMatrix(int64_t index) const;

 private:
  proto::RoutingProfile message_;
  int64_t experts_;
  SparseLayers sparse_layers_;
  std::vector<double> mean_probabilities_;
};

}  // namespace mx
