#include "moe/profile.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "base/error.h"

namespace mx {
namespace {

constexpr int32_t kMaxProfiledLayers = 2048;
// With these, totals over all the experts and devices fit 64 bits.
constexpr int64_t kMaxLayerTokens = int64_t{1} << 50;
constexpr int64_t kMaxExpertBytes = int64_t{1} << 39;

bool IsAmount(double value) { return std::isfinite(value) && value >= 0; }

// Empty if there is none.
std::string_view FindFault(const proto::RoutingProfile::Layer& layer, int64_t experts) {
  if (layer.expert_tokens_size() != experts || layer.probability_sums_size() != experts) {
    return "does not have one count and one probability for each expert";
  }
  if (layer.tokens() > kMaxLayerTokens) return "has more tokens than the limit of 2^50";
  const auto is_count = [&](int64_t tokens) { return tokens >= 0 && tokens <= layer.tokens(); };
  if (layer.dropped() < 0 || !std::ranges::all_of(layer.expert_tokens(), is_count) ||
      !std::ranges::all_of(layer.probability_sums(), IsAmount)) {
    return "has a count that is negative or above its `tokens`";
  }
  if (layer.pairs_size() > experts * (experts - 1) / 2) return "has a pair twice";
  for (const proto::RoutingProfile::Pair& pair : layer.pairs()) {
    if (pair.first() < 0 || pair.first() >= pair.second() || pair.second() >= experts ||
        pair.tokens() < 0 || pair.tokens() > layer.expert_tokens(pair.first()) ||
        pair.tokens() > layer.expert_tokens(pair.second())) {
      return "has a pair that disagrees with its experts";
    }
  }
  return {};
}

void CheckDevices(const proto::RoutingProfile& profile, std::string_view source) {
  if (profile.devices().empty() || profile.devices_size() > kMaxDevices) {
    Fail(Code::kBadFile, "{} must list 1 to {} devices", source, kMaxDevices);
  }
  std::set<std::string> names;
  for (const proto::RoutingProfile::Device& device : profile.devices()) {
    if (device.name().empty() ||
        device.name().find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_:/") !=
            std::string::npos) {
      Fail(Code::kBadFile, "{}: '{}' is not a device name such as cpu:0", source, device.name());
    }
    if (!names.insert(device.name()).second || !IsAmount(device.seconds()) ||
        !(device.speed() >= 1e-9 && device.speed() <= 1e9) ||
        std::min({device.memory_bytes(), device.expert_bytes(), device.rows(), device.cache_hits(),
                  device.cache_misses(), device.bytes_read()}) < 0) {
      Fail(Code::kBadFile,
           "{}: the device '{}' is listed twice, has no speed, or has a negative figure", source,
           device.name());
    }
    if (device.expert_bytes() > kMaxExpertBytes) {
      Fail(Code::kBadFile, "{}: an expert on '{}' takes more than the limit of {} bytes", source,
           device.name(), kMaxExpertBytes);
    }
  }
}

}  // namespace

Profile::Profile(proto::RoutingProfile message, std::string_view source)
    : message_(std::move(message)),
      experts_(layers() > 0 ? message_.layers(0).expert_tokens_size() : 0) {
  CheckDevices(message_, source);
  if (experts_ > kMaxExperts || experts_ * layers() > kMaxExpertsInAll) {
    Fail(Code::kBadFile, "{} has more than the limit of {} experts in a layer or {} in all", source,
         kMaxExperts, kMaxExpertsInAll);
  }
  if (layers() > 0 &&
      (message_.experts_per_token() < 1 || message_.experts_per_token() > experts_)) {
    Fail(Code::kBadFile, "{}: experts_per_token must be from 1 to {}", source, experts_);
  }
  for (int index = 0; index < layers(); ++index) {
    const proto::RoutingProfile::Layer& layer = message_.layers(index);
    if (layer.layer() >= kMaxProfiledLayers) {
      Fail(Code::kBadFile, "{} has more than the limit of {} layers", source, kMaxProfiledLayers);
    }
    const std::string_view fault = layer.layer() >= sparse_layers_.model_layers
                                       ? FindFault(layer, experts_)
                                       : "is out of order";
    if (!fault.empty()) Fail(Code::kBadFile, "{}: layer {} {}", source, layer.layer(), fault);
    sparse_layers_.numbers.push_back(layer.layer());
    sparse_layers_.model_layers = layer.layer() + 1;
    for (const double sum : layer.probability_sums()) {
      mean_probabilities_.push_back(sum /
                                    static_cast<double>(std::max<int64_t>(layer.tokens(), 1)));
    }
  }
}

const proto::RoutingProfile::Layer& Profile::layer(int64_t index) const {
  CheckIndex(index, layers(), "layer");
  return message_.layers(static_cast<int>(index));
}

std::span<const double> Profile::MeanProbabilities(int64_t index) const {
  CheckIndex(index, layers(), "layer");
  return std::span(mean_probabilities_).subspan(index * experts_, experts_);
}

double Profile::Balance(int64_t index) const {
  const proto::RoutingProfile::Layer& counts = layer(index);
  if (counts.tokens() == 0) return 0;
  double sum = 0;
  for (int expert = 0; expert < experts_; ++expert) {
    sum += static_cast<double>(counts.expert_tokens(expert)) * MeanProbabilities(index)[expert];
  }
  return static_cast<double>(experts_) * sum / static_cast<double>(counts.tokens()) /
         message_.experts_per_token();
}

std::vector<int64_t> Profile::PairMatrix(int64_t index) const {
  std::vector<int64_t> tokens(experts_ * experts_);
  for (const proto::RoutingProfile::Pair& pair : layer(index).pairs()) {
    tokens[pair.first() * experts_ + pair.second()] = pair.tokens();
    tokens[pair.second() * experts_ + pair.first()] = pair.tokens();
  }
  return tokens;
}

}  // namespace mx
