#include "api/edge.h"
#include "api/handles.h"
#include "api/stored.h"
#include "proto/lists.h"
#include "text/utf8.h"

using namespace mx;
using namespace mx::api;

namespace {

void SetIndices(const int32_t* indices, int64_t count, std::string_view name,
                google::protobuf::RepeatedField<int32_t>& field) {
  const std::span<const int32_t> given = Array(indices, count, name);
  if (indices != nullptr && given.empty()) {
    Fail(Code::kInvalidArgument, "{} is an empty list; pass NULL to mean all", name);
  }
  field.Assign(given.begin(), given.end());
}

bool Names(const google::protobuf::RepeatedField<int32_t>& listed, int32_t index) {
  return listed.empty() || std::ranges::count(listed, index) > 0;
}

}  // namespace

mx_error* mx_expert_map_create(mx_expert_map** map) {
  return Guard([&] {
    mx_expert_map*& out = Require(map, "map");
    out = new mx_expert_map;
  });
}

mx_error* mx_expert_map_place(mx_expert_map* map, const int32_t* layers, int64_t layer_count,
                              const int32_t* experts, int64_t expert_count, const char* devices) {
  return Guard([&] {
    proto::ExpertMap::Placement placement;
    SetIndices(layers, layer_count, "layers", *placement.mutable_layers());
    SetIndices(experts, expert_count, "experts", *placement.mutable_experts());
    CheckUtf8(Name(devices, "devices"), "devices");
    for (const std::string& name : SplitList(devices)) AddItem(*placement.mutable_devices(), name);
    if (placement.devices().empty()) {
      Fail(Code::kInvalidArgument, "devices is empty, which leaves the experts with no home");
    }
    AddItem(*Require(map, "map").map.mutable_placements(), std::move(placement));
  });
}

mx_error* mx_expert_map_lookup(const mx_expert_map* map, int32_t layer, int32_t expert,
                               mx_buffer** devices) {
  return Guard([&] {
    mx_buffer*& out = Require(devices, "devices");
    std::string names;
    for (const auto& placement : Require(map, "map").map.placements()) {
      if (!Names(placement.layers(), layer) || !Names(placement.experts(), expert)) continue;
      names = JoinNames(placement.devices(), std::identity(), ",");
    }
    out = NewBuffer(names);
  });
}

mx_error* mx_expert_map_parse(const void* data, int64_t size, mx_expert_map** map) {
  return Guard([&] {
    mx_expert_map*& out = Require(map, "map");
    out = new mx_expert_map{ParseExpertMap(Bytes(data, size), "the data")};
  });
}

mx_error* mx_expert_map_read(const char* path, mx_expert_map** map) {
  return Guard([&] {
    mx_expert_map*& out = Require(map, "map");
    const std::string bytes = ReadFile(Name(path, "path"), kMaxStoredBytes);
    out = new mx_expert_map{ParseExpertMap(bytes, path)};
  });
}

mx_error* mx_expert_map_serialize(const mx_expert_map* map, int32_t format, mx_buffer** bytes) {
  return Guard([&] { SerializeInto(Require(map, "map").map, format, bytes); });
}

mx_error* mx_expert_map_write(const mx_expert_map* map, const char* path) {
  return Guard([&] { WriteTo(Require(map, "map").map, path); });
}

void mx_expert_map_free(mx_expert_map* map) { delete map; }

mx_error* mx_set_expert_map(mx_model* model, const mx_expert_map* map) {
  return Guard([&] {
    const std::shared_ptr<Model> held = Require(model, "model").model;
    held->experts().SetMap(map != nullptr ? map->map : proto::ExpertMap::default_instance(),
                           [](int64_t) {});
  });
}

mx_error* mx_get_expert_map(const mx_model* model, mx_expert_map** map) {
  return Guard([&] {
    mx_expert_map*& out = Require(map, "map");
    out = new mx_expert_map{Require(model, "model").model->experts().CurrentMap()};
  });
}
