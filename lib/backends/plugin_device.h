#pragma once

#include <memory>
#include <string_view>

#include "backends/expert_device.h"

namespace mx {

// A device of a registered plugin. It must outlive the experts that it loads.
std::unique_ptr<ExpertDevice> OpenPluginDevice(std::string_view kind, int number,
                                               WeightFormat format);

}  // namespace mx
