#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace mx::cli {

bool InputIsTerminal();
bool OutputIsTerminal();
bool OutputTakesColour();

// Without the control characters that a terminal would take as commands.
std::string Inert(std::string_view text);
// For a model's text: as it is, unless standard output is a terminal.
std::string ForOutput(std::string_view text);

// "1.5 GiB", "46.7 B"
std::string HumanBytes(int64_t bytes);
std::string HumanCount(int64_t count);

// Drawn on standard error if that is a terminal, and erased at the end.
class ProgressBar {
 public:
  explicit ProgressBar(std::string_view label);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  bool visible() const { return visible_; }
  void Show(int64_t done, int64_t total);

 private:
  std::string_view label_;
  bool visible_;
  int64_t shown_percent_ = -1;
};

}  // namespace mx::cli
