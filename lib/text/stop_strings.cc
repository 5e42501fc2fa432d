#include "text/stop_strings.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "text/utf8.h"

namespace mx {

StopStrings::StopStrings(std::vector<std::string> stops) : stops_(std::move(stops)) {
  for (const std::string& stop : stops_) {
    if (stop.empty()) Fail(Code::kInvalidArgument, "a stop string is empty");
    CheckUtf8(stop, "a stop string");
  }
}

bool StopStrings::Filter(std::string& text) {
  if (stops_.empty() && held_.empty()) return false;
  held_ += text;
  size_t match = std::string::npos;
  for (const std::string& stop : stops_) match = std::min(match, held_.find(stop));
  if (match != std::string::npos) {
    text.assign(held_, 0, match);
    held_.clear();
    return true;
  }

  std::string_view tail = held_;
  while (!tail.empty() &&
         std::ranges::none_of(stops_, [&](const auto& stop) { return stop.starts_with(tail); })) {
    tail.remove_prefix(1);
  }
  text.assign(held_, 0, held_.size() - tail.size());
  held_.erase(0, text.size());
  return false;
}

void StopStrings::Flush(std::string& text) {
  text += held_;
  held_.clear();
}

}  // namespace mx
