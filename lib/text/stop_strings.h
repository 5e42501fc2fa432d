#pragma once

#include <string>
#include <utility>
#include <vector>

namespace mx {

// Watches a stream of text for any of several strings, holding back what may be the start of one.
class StopStrings {
 public:
  StopStrings() = default;
  explicit StopStrings(std::vector<std::string> stops);

  // Replaces the new `text` with what can now be shown. Returns true if a stop string has
  // appeared; it and whatever follows it are dropped.
  bool Filter(std::string& text);
  // Appends what is held back, as no more text is coming.
  void Flush(std::string& text);
  const std::string& held() const { return held_; }
  void Hold(std::string text) { held_ = std::move(text); }

 private:
  std::vector<std::string> stops_;
  std::string held_;
};

}  // namespace mx
