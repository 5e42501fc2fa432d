#pragma once

#include <span>
#include <string_view>

#include "base/json.h"

namespace mx {

// One way of naming a layer's feed-forward tensors. Where `gate` has "{}" for the expert's
// number, each expert has its own three; where `up` is empty, all experts share one tensor for
// gate and up, and one for down.
struct FeedForwardNames {
  std::string_view gate;
  std::string_view up;
  std::string_view down;
};

// All that sets a model family apart.
struct Family {
  const char* model_type;
  // JSON: what transformers assumes for keys that a config leaves out.
  std::string_view config_defaults;
  bool reads_sliding_window = false;
  bool reads_multipliers = false;
  // The spellings that checkpoints use. A family with no router is dense.
  std::span<const std::string_view> router_names = {};
  std::span<const FeedForwardNames> feed_forward_names;
};

// Fails if the config's model_type is not in the table.
const Family& FindFamily(const Json& config);

}  // namespace mx
