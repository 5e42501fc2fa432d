#pragma once

namespace mx {

// Keeps our private copy of protobuf off the host's standard error. Call before parsing.
void SilenceProtobuf();

}  // namespace mx
