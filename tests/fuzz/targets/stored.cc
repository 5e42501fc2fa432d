// The bytes are tried as an expert map, a routing profile, a list of devices and a size.
#include <cmath>

#include "fuzz/passes.h"
#include "fuzz/target.h"
#include "moe/planner.h"
#include "runtime/device_list.h"

namespace mx::fuzz {
namespace {

template <class Message>
void RequireRoundTrips(const Message& message,
                       Message (*parse)(std::string_view, const std::string&)) {
  for (const Encoding encoding : {Encoding::kBinary, Encoding::kJson}) {
    const std::string written = Serialize(message, encoding);
    std::string again;
    Require(Passes([&] { again = Serialize(parse(written, "the copy"), encoding); }) &&
                again == written,
            "what is written reads back");
  }
}

void TryAsMap(std::string_view bytes) {
  const proto::ExpertMap map = ParseExpertMap(bytes, "the map");
  const Site sites[] = {{"cpu:0", 900}, {"cpu:1", 300, 2}, {"disk", 9000, 1, Site::Turn::kDisk}};
  const auto footprints = [](int64_t layer, int64_t, int64_t device) -> int64_t {
    return layer == 2 && device == 1 ? -1 : 100;
  };
  const auto place = [&](const proto::ExpertMap& given) {
    return Placement::FromMap(given, {{0, 1, 3}, 4}, 5, sites, footprints);
  };
  const Placement placement = place(map);
  RequireRoundTrips(map, ParseExpertMap);
  placement.Check(sites, footprints);
  Require(std::ranges::equal(place(placement.ToMap(sites)).all(), placement.all()),
          "a placement's map gives that placement");
}

void TryAsProfile(std::string_view bytes) {
  const Profile profile(ParseProfile(bytes, "the profile"), "the profile");
  RequireRoundTrips(profile.message(), ParseProfile);
  for (int64_t layer = 0; layer < profile.layers(); ++layer) {
    Require(profile.Balance(layer) >= 0, "the balance is a number");
  }
  // Each layer takes the planner some milliseconds.
  if (profile.layers() > 3) return;
  std::vector<PlanTarget> targets = ProfiledTargets(profile);
  if (bytes.size() % 2 == 1) targets.back().transfer_cost = 0.5;
  const Plan plan = PlanExpertMap(profile, targets);
  Require(std::isfinite(plan.time_before + plan.time_after) && plan.new_bytes >= 0,
          "the report has numbers");

  std::vector<Site> sites;
  for (const auto& device : profile.message().devices()) {
    sites.push_back({device.name(), device.memory_bytes()});
  }
  const auto footprints = [&](int64_t, int64_t, int64_t device) {
    const int64_t expert_bytes = profile.message().devices(static_cast<int>(device)).expert_bytes();
    return expert_bytes > 0 ? expert_bytes : -1;
  };
  Require(Passes([&] {
            Placement::FromMap(plan.map, profile.sparse_layers(), profile.experts(), sites,
                               footprints)
                .Check(sites, footprints);
          }),
          "the plan fits the devices");
}

void TryAsDevices(std::string_view bytes) {
  for (const DeviceRequest& device : ParseDeviceList(bytes)) {
    Require(device.memory_bytes.value_or(0) >= 0, "a cap is not negative");
    Require(Passes([&] {
              Require(ParseDeviceList(device.name()).at(0).name() == device.name(),
                      "a name reads back as itself");
            }) ||
                device.kind == kAuto,
            "a name reads back");
  }
}

}  // namespace

MX_FUZZ_TARGET(stored, bytes) {
  for (const Target each : {TryAsMap, TryAsProfile, TryAsDevices}) Run(each, bytes);
  Require(ParseByteCount(bytes) >= 0, "a size is not negative");
}

}  // namespace mx::fuzz
