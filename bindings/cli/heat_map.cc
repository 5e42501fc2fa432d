#include "heat_map.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <format>
#include <print>
#include <string>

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
    text += std::format("{}{}", std::lround(std::lerp(247, end, std::abs(heat))), separator);
  }
  text.pop_back();
  return text;
}

std::string TerminalCell(double load, int width, bool colour) {
  constexpr std::string_view kShades = " .:-=+*#@";
  if (colour) return std::format("\x1b[48;2;{}m{:{}}\x1b[0m", Rgb(load, ';'), "", width);
  return std::string(width, kShades[std::lround((Heat(load) + 1) * 4)]);
}

void SvgText(int64_t x, int64_t y, std::string_view anchor, const std::string& text,
             std::ostream& out) {
  std::println(out, "<text x='{}' y='{}' text-anchor='{}'>{}</text>", x, y, anchor, text);
}

void SvgCell(int64_t x, int64_t y, int64_t size, double load, const std::string& title,
             std::ostream& out) {
  std::println(
      out,
      "<rect x='{0}' y='{1}' width='{2}' height='{2}' fill='rgb({3})'><title>{4}</title></rect>", x,
      y, size - 1, Rgb(load, ','), title);
}

}  // namespace

void PrintHeatMap(const Profile& profile, bool colour, std::ostream& out) {
  const mx_profile_info info = profile.Info();
  const int width = info.experts <= 16 ? 3 : (info.experts <= 32 ? 2 : 1);
  const int64_t label_step = info.experts <= 16 ? 1 : 8 / width;

  out << "layer  ";
  for (int64_t expert = 0; expert < info.experts; expert += label_step) {
    const int64_t cells = std::min(label_step, info.experts - expert);
    std::print(out, "{:<{}}", expert, cells * width);
  }
  out << " balance\n";
  for (int64_t index = 0; index < info.layers; ++index) {
    const mx_layer_statistics layer = profile.Layer(index);
    std::print(out, "{:5}  ", layer.layer);
    for (int64_t expert = 0; expert < info.experts; ++expert) {
      out << TerminalCell(RelativeLoad(info, layer, expert), width, colour);
    }
    std::println(out, "{:8.2f}", layer.balance);
  }
  out << "\nload beside an even share:";
  for (const double load : kLegend)
    std::print(out, "  [{}] {}x", TerminalCell(load, 2, colour), load);
  out << '\n';
}

void WriteHeatMapSvg(const Profile& profile, std::ostream& out) {
  constexpr int64_t kCell = 20;
  constexpr int64_t kLeft = 56;
  constexpr int64_t kTop = 64;
  const mx_profile_info info = profile.Info();
  const int64_t right = kLeft + info.experts * kCell;
  const int64_t bottom = kTop + info.layers * kCell;

  std::println(out,
               "<svg xmlns='http://www.w3.org/2000/svg' width='{}' height='{}' "
               "font-family='sans-serif' font-size='11'>",
               std::max<int64_t>(right + 72, 400), bottom + 56);
  out << "<rect width='100%' height='100%' fill='white'/>\n";
  SvgText(kLeft, 24, "start",
          std::format("Load of each expert beside an even share, over {} tokens",
                      profile.Layer(0).tokens),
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
    SvgText(right + 8, y + 14, "start", std::format("{:.2f}", layer.balance), out);
    for (int64_t expert = 0; expert < info.experts; ++expert) {
      SvgCell(kLeft + expert * kCell, y, kCell, RelativeLoad(info, layer, expert),
              std::format("layer {}, expert {}: {} tokens", layer.layer, expert,
                          layer.expert_tokens[expert]),
              out);
    }
  }
  for (int64_t x = kLeft; const double load : kLegend) {
    const std::string label = std::format("{}x", load);
    SvgCell(x, bottom + 18, kCell, load, label, out);
    SvgText(x + kCell + 4, bottom + 32, "start", label, out);
    x += 60;
  }
  out << "</svg>\n";
}

}  // namespace mx::cli
