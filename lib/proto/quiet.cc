#include "proto/quiet.h"

#include <google/protobuf/stubs/logging.h>

namespace mx {

void SilenceProtobuf() {
  [[maybe_unused]] static auto* const replaced = google::protobuf::SetLogHandler(nullptr);
}

}  // namespace mx
