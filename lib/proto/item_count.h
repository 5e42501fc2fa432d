// An empty item of a list takes two bytes in a file and a hundred in memory, so items are counted
// before a message is built.
#pragma once

#include <algorithm>
#include <string_view>

#include <boost/json/value.hpp>

#include "base/error.h"
#include "base/json.h"
#include "proto/fields.h"
#include "proto/wire.h"

namespace mx {

// Fails on too many.
class ItemCounter {
 public:
  explicit ItemCounter(std::string_view source) : source_(source) {}

  void Count(const JsonValue& value, std::string_view field = "") {
    if (value.is_array()) {
      Add(field, std::ssize(value.get_array()));
      for (const JsonValue& item : value.get_array()) Count(item);
    } else if (value.is_object()) {
      for (const auto& [key, member] : value.get_object()) Count(member, key);
    }
  }

  template <ProtoMessage Message>
  void CountBinary(std::string_view bytes) {
    ForEachWireField(bytes, [&](const WireField& found) {
      ForEachField(Message::default_instance(),
                   [&]<class Field>(const char* name, int number, const Field&, auto) {
                     if (number == found.number)
                       CountField<Field>(name, found.payload.value_or(""));
                   });
    });
  }

 private:
  // Pairs grow with the square of the experts.
  static constexpr int64_t kMaxPairs = 1 << 23;
  static constexpr int64_t kMaxOtherItems = 1 << 20;

  template <class Field>
  void CountField(std::string_view name, std::string_view payload) {
    if constexpr (ProtoMessage<Field>) {
      CountBinary<Field>(payload);
    } else if constexpr (ProtoList<Field>) {
      using Item = typename Field::value_type;
      int64_t packed = 0;
      if constexpr (std::is_integral_v<Item>) {
        packed = std::ranges::count_if(payload, [](uint8_t byte) { return byte < 0x80; });
      } else if constexpr (std::is_floating_point_v<Item>) {
        packed = static_cast<int64_t>(payload.size() / sizeof(Item));
      }
      Add(name, std::max<int64_t>(packed, 1));
      CountField<Item>(name, payload);
    }
  }

  void Add(std::string_view field, int64_t items) {
    (field == "pairs" ? pairs_ : others_) += items;
    if (pairs_ <= kMaxPairs && others_ <= kMaxOtherItems) return;
    Fail(Code::kBadFile, "{} lists more than the limit of {} pairs of experts or {} other items",
         source_, kMaxPairs, kMaxOtherItems);
  }

  std::string_view source_;
  int64_t pairs_ = 0;
  int64_t others_ = 0;
};

}  // namespace mx
