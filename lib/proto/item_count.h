// An empty item of a list takes two bytes in a file and a hundred in memory, so items are counted
// before a message is built.
#pragma once

#include <algorithm>
#include <string_view>

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "proto/fields.h"

namespace mx {

// Fails on too many.
class ItemCounter {
 public:
  explicit ItemCounter(std::string_view source) : source_(source) {}

  void Count(const nlohmann::json& value, std::string_view field = "") {
    if (value.is_array()) Add(field, std::ssize(value));
    if (!value.is_structured()) return;
    for (auto part = value.begin(); part != value.end(); ++part) {
      Count(*part, value.is_object() ? std::string_view(part.key()) : "");
    }
  }

  // Bytes that are not well formed are left for the parser to refuse.
  template <ProtoMessage Message>
  void CountBinary(std::string_view bytes) {
    using Wire = google::protobuf::internal::WireFormatLite;
    google::protobuf::io::CodedInputStream in(reinterpret_cast<const uint8_t*>(bytes.data()),
                                              static_cast<int>(bytes.size()));
    while (const uint32_t tag = in.ReadTag()) {
      int length = 0;
      const bool delimited = Wire::GetTagWireType(tag) == Wire::WIRETYPE_LENGTH_DELIMITED;
      if (delimited ? !in.ReadVarintSizeAsInt(&length) : !Wire::SkipField(&in, tag)) return;
      const std::string_view payload = bytes.substr(in.CurrentPosition(), length);
      in.Skip(length);
      ForEachField(Message::default_instance(),
                   [&]<class Field>(const char* name, int number, const Field&, auto) {
                     if (number == Wire::GetTagFieldNumber(tag)) CountField<Field>(name, payload);
                   });
    }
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
    Fail(Code::kBadFile, source_, " lists more than the limit of ", kMaxPairs,
         " pairs of experts or ", kMaxOtherItems, " other items");
  }

  std::string_view source_;
  int64_t pairs_ = 0;
  int64_t others_ = 0;
};

}  // namespace mx
