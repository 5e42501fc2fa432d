#include "runtime/ranks.h"

#include <algorithm>
#include <array>
#include <format>
#include <ranges>
#include <utility>

#include <boost/json/value.hpp>

#include "backends/own_plugins.h"
#include "base/error.h"
#include "moe/placement.h"
#include "plugin_build.h"
#include "runtime/fingerprint.h"
#include "runtime/rendezvous.h"

namespace mx {
namespace {

// One of any rank's devices. All ranks must place experts alike, so even a rank's own device is
// known by what it told the others.
class RankDevice : public ExpertDevice {
 public:
  RankDevice(DeviceInfo info, int64_t footprint, std::unique_ptr<ExpertDevice> own)
      : ExpertDevice(std::move(info)), footprint_(footprint), own_(std::move(own)) {}

  int64_t Footprint(const ExpertSource& /*expert*/) const override { return footprint_; }

  std::vector<std::shared_ptr<const Weights>> Load(std::span<const ExpertSource> experts, bool live,
                                                   LoadProgress progress) override {
    if (own_) return own_->Load(experts, live, progress);
    return std::vector<std::shared_ptr<const Weights>>(experts.size());
  }

  // Rows for another rank's device go through the RankExchange instead.
  void Submit(Rows in, std::span<const ExpertTask> tasks, Rows out) override {
    own_->Submit(in, tasks, out);
  }
  void Start() noexcept override { own_->Start(); }
  double Wait() override { return own_->Wait(); }
  CacheCounts TakeCacheCounts() override { return own_->TakeCacheCounts(); }

 private:
  int64_t footprint_;
  std::unique_ptr<ExpertDevice> own_;
};

// Of the largest expert; negative if the device cannot run them all.
int64_t FootprintOnAll(const ExpertDevice& device, std::span<const ExpertSource> experts) {
  int64_t largest = 0;
  for (const ExpertSource& expert : experts) {
    const int64_t bytes = device.Footprint(expert);
    if (bytes < 0) return -1;
    largest = std::max(largest, bytes);
  }
  return largest;
}

std::string Introduction(const Blueprint& blueprint, const GpuSet* gpus,
                         std::span<const std::unique_ptr<ExpertDevice>> devices) {
  JsonObject card = {{"version of mx", MX_PLUGIN_BUILD},
                     {"model", Fingerprint(blueprint)},
                     {"weights", blueprint.options.WeightsName()}};
  if (gpus != nullptr) card["gpu"] = gpus->Identity();
  JsonArray& listed = card["devices"].emplace_array();
  for (const auto& device : devices) {
    const DeviceInfo& info = device->info();
    listed.push_back({{"name", info.name},
                      {"kind", info.kind},
                      {"memory", info.memory_bytes},
                      {"speed", info.speed},
                      {"gpu", info.is_gpu},
                      {"footprint", FootprintOnAll(*device, blueprint.sources.experts)}});
  }
  return JsonText(card);
}

void CheckAlike(std::span<const Json> cards) {
  int64_t devices = 0;
  for (const auto& [rank, card] : std::views::enumerate(cards)) {
    for (const char* key : {"version of mx", "model", "weights"}) {
      if (card[key].Text() == cards[0][key].Text()) continue;
      Fail(Code::kInvalidArgument, "ranks 0 and {} differ in their {}: {} and {}", rank, key,
           cards[0][key].Text(), card[key].Text());
    }
    devices += card["devices"].Size();
  }
  if (devices <= kMaxDevices) return;
  Fail(Code::kInvalidArgument, "the ranks have {} devices; the limit is {}", devices, kMaxDevices);
}

void CheckGpusDiffer(std::span<const Json> cards) {
  for (size_t rank = 0; rank < cards.size(); ++rank) {
    for (size_t other = 0; other < rank; ++other) {
      if (cards[rank]["gpu"].Text() != cards[other]["gpu"].Text()) continue;
      Fail(Code::kInvalidArgument,
           "ranks {} and {} are on the same GPU, which NCCL does not allow; the device \"cuda\" "
           "gives each local rank its own, if there are enough",
           other, rank);
    }
  }
}

}  // namespace

Ranks::Ranks(const RankOptions& options, Hardware& hardware) : hardware_(hardware) {
  const GlooPlugin& gloo = LoadGlooPlugin();
  const Rendezvous rendezvous(options);
  group_ = std::make_unique<RankGroup>(
      gloo.Connect(options, [&](const std::string& own) { return rendezvous.Share(own); }),
      options);
  group_->Vote(RankGroup::Topic::kMap, 0, RankGroup::Wait::kWhileAlive);  // all have read our file
}

std::vector<std::unique_ptr<ExpertDevice>> Ranks::Introduce(
    const Blueprint& blueprint, std::vector<std::unique_ptr<ExpertDevice>> own) {
  std::vector<Json> cards;
  for (const std::string& text : group_->Share(Introduction(blueprint, hardware_.gpus(), own))) {
    cards.push_back(Json::Parse(text, std::format("the introduction of rank {}", cards.size())));
  }
  group_->Linger(RankGroup::Topic::kMap);
  CheckAlike(cards);

  std::vector<std::unique_ptr<ExpertDevice>> devices;
  for (int rank = 0; rank < group_->count(); ++rank) {
    for (int64_t i = 0; i < cards[rank]["devices"].Size(); ++i) {
      const Json told = cards[rank]["devices"].Item(i);
      const bool here = rank == group_->rank();
      DeviceInfo info = here ? own[i]->info()
                             : DeviceInfo{.name = std::string(told["name"].String()),
                                          .kind = std::string(told["kind"].String()),
                                          .memory_bytes = told["memory"].Integer(0, INT64_MAX),
                                          .speed = told["speed"].Number(),
                                          .is_gpu = told["gpu"].Bool(),
                                          .remote_rank = rank};
      info.name = std::format("rank:{}/{}", rank, info.name);
      devices.push_back(std::make_unique<RankDevice>(std::move(info),
                                                     told["footprint"].Integer(-1, INT64_MAX),
                                                     here ? std::move(own[i]) : nullptr));
    }
  }
  if (std::ranges::all_of(cards, [](const Json& card) { return card.Has("gpu"); })) {
    CheckGpusDiffer(cards);
    GpuSet& set = *hardware_.gpus();
    const std::string ticket = group_->Share(group_->rank() == 0 ? set.NewTicket() : "")[0];
    gpus_ = set.JoinRanks(ticket, group_->rank(), group_->count());
  }
  return devices;
}

void Ranks::WaitForAll() {
  group_->Vote(RankGroup::Topic::kLeaving, 0, RankGroup::Wait::kWhileAlive);
  group_->Linger(RankGroup::Topic::kLeaving);
}

}  // namespace mx
