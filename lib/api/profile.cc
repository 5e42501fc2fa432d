#include "api/edge.h"
#include "api/handles.h"
#include "api/stored.h"
#include "moe/planner.h"

using namespace mx;
using namespace mx::api;

namespace {

const Profile& Of(const mx_profile* profile) { return Require(profile, "profile").profile; }

mx_profile* NewProfile(std::string_view bytes, const std::string& source) {
  return new mx_profile{Profile(ParseProfile(bytes, source), source)};
}

std::vector<PlanTarget> ToTargets(const mx_plan_options* options, const Profile& profile) {
  const mx_plan_options given = ReadStruct(options, "mx_plan_options");
  std::vector<PlanTarget> targets;
  for (const DeviceRequest& device :
       ParseDeviceList(given.devices != nullptr ? given.devices : "")) {
    targets.push_back(
        {device.name(), device.kind.substr(device.kind.find('/') + 1), device.memory_bytes});
  }
  if (targets.empty()) targets = ProfiledTargets(profile);
  if (given.speeds == nullptr && given.transfer_costs == nullptr) return targets;

  if (given.device_count != std::ssize(targets)) {
    Fail(Code::kInvalidArgument,
         "speeds or transfer costs are given for {} devices, but the plan is for {}: {}",
         given.device_count, targets.size(),
         JoinNames(targets, [](const PlanTarget& target) { return target.name; }));
  }
  for (size_t i = 0; i < targets.size(); ++i) {
    if (given.speeds != nullptr && given.speeds[i] != 0) targets[i].speed = given.speeds[i];
    if (given.transfer_costs != nullptr) targets[i].transfer_cost = given.transfer_costs[i];
  }
  return targets;
}

}  // namespace

mx_error* mx_model_get_profile(mx_model* model, int32_t reset, mx_profile** profile) {
  return Guard([&] {
    mx_profile*& out = Require(profile, "profile");
    Model& loaded = *Require(model, "model").model;
    loaded.statistics().Snapshot(loaded.experts(), reset != 0, [&](proto::RoutingProfile counts) {
      out = new mx_profile{Profile(std::move(counts), "the statistics")};
    });
  });
}

mx_error* mx_model_reset_statistics(mx_model* model) {
  return Guard([&] { Require(model, "model").model->statistics().Reset(); });
}

mx_error* mx_profile_get_info(const mx_profile* profile, mx_profile_info* info) {
  return Guard([&] {
    const Profile& p = Of(profile);
    Output(info, "info")
        .Write({.struct_size = sizeof *info,
                .layers = p.layers(),
                .experts = p.experts(),
                .experts_per_token = p.message().experts_per_token(),
                .devices = p.message().devices_size()});
  });
}

mx_error* mx_profile_get_layer(const mx_profile* profile, int64_t index,
                               mx_layer_statistics* statistics) {
  return Guard([&] {
    const Profile& p = Of(profile);
    Output(statistics, "statistics")
        .Write({.struct_size = sizeof *statistics,
                .tokens = p.layer(index).tokens(),
                .dropped = p.layer(index).dropped(),
                .balance = p.Balance(index),
                .expert_tokens = p.layer(index).expert_tokens().data(),
                .mean_probabilities = p.MeanProbabilities(index).data(),
                .layer = p.layer(index).layer()});
  });
}

mx_error* mx_profile_get_pairs(const mx_profile* profile, int64_t index, int64_t count,
                               int64_t* tokens) {
  return Guard([&] {
    const std::vector<int64_t> matrix = Of(profile).PairMatrix(index);
    if (count != std::ssize(matrix)) {
      Fail(Code::kInvalidArgument, "count is {}, but the matrix has {}", count, matrix.size());
    }
    std::ranges::copy(matrix, Array(tokens, count, "tokens").begin());
  });
}

mx_error* mx_profile_get_device(const mx_profile* profile, int64_t index,
                                mx_device_statistics* statistics) {
  return Guard([&] {
    const auto& devices = Of(profile).message().devices();
    CheckIndex(index, devices.size(), "device");
    const proto::RoutingProfile::Device& device = devices[static_cast<int>(index)];
    Output(statistics, "statistics")
        .Write({sizeof *statistics, device.name().c_str(), device.rows(), device.seconds(),
                device.cache_hits(), device.cache_misses(), device.bytes_read()});
  });
}

mx_error* mx_profile_parse(const void* data, int64_t size, mx_profile** profile) {
  return Guard([&] {
    mx_profile*& out = Require(profile, "profile");
    out = NewProfile(Bytes(data, size), "the data");
  });
}

mx_error* mx_profile_read(const char* path, mx_profile** profile) {
  return Guard([&] {
    mx_profile*& out = Require(profile, "profile");
    const std::string bytes = ReadFile(Name(path, "path"), kMaxStoredBytes);
    out = NewProfile(bytes, path);
  });
}

mx_error* mx_profile_serialize(const mx_profile* profile, int32_t format, mx_buffer** bytes) {
  return Guard([&] { SerializeInto(Of(profile).message(), format, bytes); });
}

mx_error* mx_profile_write(const mx_profile* profile, const char* path) {
  return Guard([&] { WriteTo(Of(profile).message(), path); });
}

void mx_profile_free(mx_profile* profile) { delete profile; }

mx_error* mx_plan_expert_map(const mx_profile* profile, const mx_plan_options* options,
                             mx_expert_map** map, mx_plan_report* report) {
  return Guard([&] {
    mx_expert_map*& out_map = Require(map, "map");
    mx_plan_report unwanted = MX_INIT(mx_plan_report);
    const Output out_report(report != nullptr ? report : &unwanted, "report");
    Plan plan = PlanExpertMap(Of(profile), ToTargets(options, Of(profile)));
    out_map = new mx_expert_map{std::move(plan.map)};
    out_report.Write({.struct_size = sizeof unwanted,
                      .time_before = plan.time_before,
                      .time_after = plan.time_after,
                      .new_copies = plan.new_copies,
                      .new_bytes = plan.new_bytes,
                      .replicas = plan.replicas});
  });
}
