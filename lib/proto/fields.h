// The fields of experts.proto. Protobuf's own reflection and JSON converter end the process if an
// allocation fails, so mx links only its lite runtime.
#pragma once

#include <concepts>
#include <type_traits>

#include <experts.pb.h>

namespace mx {

template <class T>
concept ProtoMessage = std::derived_from<T, google::protobuf::MessageLite>;
template <class T>
concept ProtoList = requires(T list) { list.Add(); };

// Calls visit(name, number, value, change) for each field but `version`. change(edit) calls
// edit(value) with one that can be written.
template <ProtoMessage Message, class Visit>
void ForEachField(Message& message, Visit visit) {
#define MX_FIELD(name, Name)                                                   \
  visit(#name, Message::k##Name##FieldNumber, message.name(), [&](auto edit) { \
    [&](auto& owner) {                                                         \
      if constexpr (requires { owner.mutable_##name(); }) {                    \
        edit(*owner.mutable_##name());                                         \
      } else if constexpr (!std::is_const_v<Message>) {                        \
        auto value = owner.name();                                             \
        edit(value);                                                           \
        owner.set_##name(value);                                               \
      }                                                                        \
    }(message);                                                                \
  })

  using Type = std::remove_const_t<Message>;
  if constexpr (std::same_as<Type, proto::ExpertMap>) {
    MX_FIELD(placements, Placements);
  } else if constexpr (std::same_as<Type, proto::ExpertMap::Placement>) {
    MX_FIELD(layers, Layers);
    MX_FIELD(experts, Experts);
    MX_FIELD(devices, Devices);
  } else if constexpr (std::same_as<Type, proto::RoutingProfile>) {
    MX_FIELD(experts_per_token, ExpertsPerToken);
    MX_FIELD(layers, Layers);
    MX_FIELD(devices, Devices);
    MX_FIELD(map, Map);
  } else if constexpr (std::same_as<Type, proto::RoutingProfile::Layer>) {
    MX_FIELD(layer, Layer);
    MX_FIELD(tokens, Tokens);
    MX_FIELD(expert_tokens, ExpertTokens);
    MX_FIELD(probability_sums, ProbabilitySums);
    MX_FIELD(pairs, Pairs);
    MX_FIELD(dropped, Dropped);
  } else if constexpr (std::same_as<Type, proto::RoutingProfile::Pair>) {
    MX_FIELD(first, First);
    MX_FIELD(second, Second);
    MX_FIELD(tokens, Tokens);
  } else {
    MX_FIELD(name, Name);
    MX_FIELD(kind, Kind);
    MX_FIELD(memory_bytes, MemoryBytes);
    MX_FIELD(expert_bytes, ExpertBytes);
    MX_FIELD(speed, Speed);
    MX_FIELD(rows, Rows);
    MX_FIELD(seconds, Seconds);
    MX_FIELD(cache_hits, CacheHits);
    MX_FIELD(cache_misses, CacheMisses);
    MX_FIELD(bytes_read, BytesRead);
  }
#undef MX_FIELD
}

}  // namespace mx
