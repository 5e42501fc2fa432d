#include "heat_map.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <iomanip>
#include <string>

#include "terminal.h"

namespace mx::cli {
namespace {

constexpr std::array kLegend = {0.0, 0.5, 1.0, 2.0, 4.0};

// 1 is an even share.
double RelativeLoad(const mx_profile_info& info, const mx_layer_statistics& layer, int64_t expert) {
  const auto choices =
      static_cast<double>(layer.tokens) * static_cast<double>(info.experts_per_token);
  if (choices == 0) return 0;
  return static_cast<double>(layer.expert_tokens[expert]) * static_cast<double>(info.experts) /
         choices;
}

// From -1 at a quarter of an even share to 1 at four times it.
double Heat(double load) { return load > 0 ? std::clamp(std::log2(load) / 2, -1.0, 1.0) : -1; }

// Blue through white to red.
std::string Rgb(double load, char separator) {
  constexpr std::array<double, 3> kCold = {33, 102, 172};
  constexpr std::array<double, 3> kHot = {178, 24, 43};
  const double heat = Heat(load);
  std::string text;
  for (const double end : heat < 0 ? kCold : kHot) {
    text += std::to_string(std::lround(std::lerp(247, end, std::abs(heat)))) + separator;
  }
  text.pop_back();
  return text;
}

std::string TerminalCell(double load, int width, bool colour) {
  constexpr std::string_view kShades = " .:-=+*#@";
  if (colour) return "\x1b[48;2;" + Rgb(load, ';') + "m" + std::string(width, ' ') + "\x1b[0m";
  return std::string(width, kShades[std::lround((Heat(load) + 1) * 4)]);
}

void SvgText(int64_t x, int64_t y, std::string_view anchor, const std::string& text,
             std::ostream& out) {
  out << "<text x='" << x << "' y='" << y << "' text-anchor='" << anchor << "'>" << text
      << "</text>\n";
}

void SvgCell(int64_t x, int64_t y, int64_t size, double load, const std::string& title,
             std::ostream& out) {
  out << "<rect x='" << x << "' y='" << y << "' width='" << size - 1 << "' height='" << size - 1
      << "' fill='rgb(" << Rgb(load, ',') << ")'><title>" << title << "</title></rect>\n";
}

}  // namespace

void PrintHeatMap(const Profile& profile, bool colour, std::ostream& out) {
  const mx_profile_info info = profile.Info();
  const int width = info.experts <= 16 ? 3 : (info.experts <= 32 ? 2 : 1);
  const int64_t label_step = info.experts <= 16 ? 1 : 8 / width;

  out << "layer  " << std::left;
  for (int64_t expert = 0; expert < info.experts; expert += label_step) {
    const int64_t cells = std::min(label_step, info.experts - expert);
    out << std::setw(static_cast<int>(cells) * width) << expert;
  }
  out << " balance\n" << std::right;
  for (int64_t index = 0; index < info.layers; ++index) {
    const mx_layer_statistics layer = profile.Layer(index);
    out << std::setw(5) << layer.layer << "  ";
    for (int64_t expert = 0; expert < info.experts; ++expert) {
      out << TerminalCell(RelativeLoad(info, layer, expert), width, colour);
    }
    out << std::setw(8) << Fixed(layer.balance, 2) << '\n';
  }
  out << "\nload beside an even share:";
  for (const double load : kLegend)
    out << "  [" << TerminalCell(load, 2, colour) << "] " << load << 'x';
  out << '\n';
}

void WriteHeatMapSvg(const Profile& profile, std::ostream& out) {
  constexpr int64_t kCell = 20;
  constexpr int64_t kLeft = 56;
  constexpr int64_t kTop = 64;
  const mx_profile_info info = profile.Info();
  const int64_t right = kLeft + info.experts * kCell;
  const int64_t bottom = kTop + info.layers * kCell;

  out << "<svg xmlns='http://www.w3.org/2000/svg' width='" << std::max<int64_t>(right + 72, 400)
      << "' height='" << bottom + 56 << "' font-family='sans-serif' font-size='11'>\n"
      << "<rect width='100%' height='100%' fill='white'/>\n";
  SvgText(kLeft, 24, "start",
          "Load of each expert beside an even share, over " +
              std::to_string(profile.Layer(0).tokens) + " tokens",
          out);
  SvgText(kLeft - 8, kTop - 8, "end", "layer", out);
  SvgText(right + 8, kTop - 8, "start", "balance", out);
  for (int64_t expert = 0; expert < info.experts; expert += info.experts > 100 ? 4 : 1) {
    SvgText(kLeft + expert * kCell + kCell / 2, kTop - 8, "middle", std::to_string(expert), out);
  }
  for (int64_t index = 0; index < info.layers; ++index) {
    const mx_layer_statistics layer = profile.Layer(index);
    const int64_t y = kTop + index * kCell;
    SvgText(kLeft - 8, y + 14, "end", std::to_string(layer.layer), out);
    SvgText(right + 8, y + 14, "start", Fixed(layer.balance, 2), out);
    for (int64_t expert = 0; expert < info.experts; ++expert) {
      SvgCell(kLeft + expert * kCell, y, kCell, RelativeLoad(info, layer, expert),
              "layer " + std::to_string(layer.layer) + ", expert " + std::to_string(expert) + ": " +
                  std::to_string(layer.expert_tokens[expert]) + " tokens",
              out);
    }
  }
  for (int64_t x = kLeft; const double load : kLegend) {
    const std::string label = Fixed(load, load == 0.5 ? 1 : 0) + "x";
    SvgCell(x, bottom + 18, kCell, load, label, out);
    SvgText(x + kCell + 4, bottom + 32, "start", label, out);
    x += 60;
  }
  out << "</svg>\n";
}

}  // namespace mx::cli
