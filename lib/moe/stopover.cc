#include "moe/stopover.h"

#include <bit>
#include <ranges>

#include "base/error.h"
#include "base/memory.h"

namespace mx {

std::optional<Placement> FindStopover(const Placement& from, const Placement& to, DeviceSet bounded,
                                      std::span<const Site> sites, Footprints footprints) {
  Placement both = from;
  for (int64_t layer = 0; layer < to.layers(); ++layer) {
    for (int64_t expert = 0; expert < to.experts(); ++expert) {
      both.at(layer, expert) |= to.at(layer, expert);
    }
  }
  std::vector<int64_t> peak = both.Usage(sites, footprints);
  DeviceSet tight = 0;
  for (const auto& [device, site] : std::views::enumerate(sites)) {
    if (peak[device] > site.memory_bytes) tight |= Only(device) & bounded;
  }
  if (tight == 0) return std::nullopt;

  const auto lodge = [&](int64_t layer, int64_t expert) {
    for (int64_t device = 0; device < std::ssize(sites); ++device) {
      const int64_t bytes = footprints(layer, expert, device);
      if (bytes < 0 || bytes > sites[device].memory_bytes - peak[device]) continue;
      peak[device] += bytes;
      return Only(device);
    }
    const int full = std::countr_zero(tight);
    Fail(Code::kOutOfMemory,
         "expert map: {} holds {}, but its old and new experts take {}, and no other device has "
         "room for them while they move",
         sites[full].name, FormatBytes(sites[full].memory_bytes), FormatBytes(peak[full]));
  };
  Placement stopover = from;
  for (int64_t layer = 0; layer < to.layers(); ++layer) {
    for (int64_t expert = 0; expert < to.experts(); ++expert) {
      DeviceSet& holders = stopover.at(layer, expert);
      holders &= ~tight | to.at(layer, expert);
      if (holders == 0) holders = to.at(layer, expert) & ~tight;
      if (holders == 0) holders = lodge(layer, expert);
    }
  }
  return stopover;
}

}  // namespace mx
