#include "terminal.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <format>
#include <iostream>
#include <print>

namespace mx::cli {
namespace {

std::string Scaled(int64_t count, double step, const std::array<const char*, 5>& units) {
  auto amount = static_cast<double>(count);
  size_t unit = 0;
  for (; amount >= step && unit + 1 < units.size(); ++unit) amount /= step;
  return std::format("{:.{}f}{}", amount, unit == 0 ? 0 : 1, units[unit]);
}

}  // namespace

bool InputIsTerminal() { return isatty(STDIN_FILENO) != 0; }
bool OutputIsTerminal() { return isatty(STDOUT_FILENO) != 0; }
bool OutputTakesColour() { return OutputIsTerminal() && std::getenv("NO_COLOR") == nullptr; }

std::string Inert(std::string_view text) {
  std::string inert;
  for (const char c : text) {
    const auto byte = static_cast<uint8_t>(c);
    if (byte >= 0x80 && byte < 0xA0 && inert.ends_with('\xC2')) {
      inert.pop_back();  // U+0080 to U+009F
    } else if ((byte >= ' ' && byte != 0x7F) || c == '\n' || c == '\t') {
      inert += c;
    }
  }
  return inert;
}

std::string ForOutput(std::string_view text) {
  static const bool is_terminal = OutputIsTerminal();
  return is_terminal ? Inert(text) : std::string(text);
}

std::string HumanBytes(int64_t bytes) {
  return Scaled(bytes, 1024, {" bytes", " KiB", " MiB", " GiB", " TiB"});
}

std::string HumanCount(int64_t count) { return Scaled(count, 1000, {"", " K", " M", " B", " T"}); }

ProgressBar::ProgressBar(std::string_view label)
    : label_(label), visible_(isatty(STDERR_FILENO) != 0) {}

ProgressBar::~ProgressBar() {
  if (shown_percent_ >= 0) std::cerr << "\r\x1b[K" << std::flush;
}

void ProgressBar::Show(int64_t done, int64_t total) {
  constexpr int64_t kWidth = 30;
  const int64_t percent = 100 * done / std::max<int64_t>(total, 1);
  if (!visible_ || percent == shown_percent_) return;
  shown_percent_ = percent;
  const int64_t filled = std::min(kWidth, percent * kWidth / 100);
  std::print(std::cerr, "\r{} [{:.<{}}] {}%", label_, std::string(filled, '#'), kWidth, percent);
}

}  // namespace mx::cli
