// The ways in which models write tool calls.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "chat/request.h"

namespace mx::chat {

struct CallFormat {
  enum class Shape : uint8_t {
    kList,      // a list of objects that have a name and arguments
    kObject,    // one such object
    kNamed,     // the name, `after_name`, and the arguments
    kChannels,  // as kNamed, in the header of one of the reply's messages
  };

  std::string_view name;
  Shape shape;
  // The template holds all of these.
  std::vector<std::string_view> signs;
  // Any of these starts a call.
  std::vector<std::string_view> openers;
  // These stand around calls, and say nothing.
  std::vector<std::string_view> framing;
  // How a demanded call is begun.
  std::string_view opening;
  std::string_view after_name = {};
};

const CallFormat& MistralCalls();
// Null if it is none that is known.
const CallFormat* RecognizeCalls(std::string_view template_source);
[[noreturn]] void RejectCalls(std::string_view template_source);

// Both are empty unless the request demands a call.
struct DemandedCall {
  std::string opening;
  std::string schema;
};
DemandedCall DemandCall(const CallFormat& format, const Request& request);

// Nine letters or digits, which every format takes.
bool IsCallId(std::string_view id);
std::string MakeCallId(uint64_t seed);

}  // namespace mx::chat
