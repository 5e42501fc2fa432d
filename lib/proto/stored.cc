#include "proto/stored.h"

#include <algorithm>
#include <format>

#include <utf8_validity.h>

#include "base/error.h"
#include "base/json.h"
#include "proto/item_count.h"
#include "proto/json_form.h"
#include "proto/lists.h"
#include "proto/wire.h"

namespace mx {
namespace {

constexpr uint32_t kVersion = 1;
// What the densest profile within kMaxStoredBytes has, and the longest map.
template <class Message>
constexpr int64_t kMaxJsonValues = std::same_as<Message, proto::RoutingProfile> ? 1 << 24 : 1 << 22;

// No message has a field 1, so a binary file never starts as JSON does, and it has control bytes.
// Text that is neither goes to the JSON reader, whose error says more.
bool IsText(std::string_view bytes) {
  return bytes.find_first_of("{[ \t\r\n\xEF\xFE\xFF") == 0 ||
         std::ranges::all_of(bytes, [](uint8_t c) { return c >= ' ' || (c >= '\t' && c <= '\r'); });
}

template <ProtoMessage Message>
bool MergeBinary(std::string_view bytes, Message& message);

bool MergeBinary(std::string_view bytes, std::string& text) {
  text = bytes;
  return utf8_range::IsStructurallyValid(bytes);
}

template <ProtoMessage Message>
bool MergeBinary(std::string_view bytes, Message& message) {
  return MergeFields(bytes, message, [&](int found, std::string_view payload) {
    std::optional<bool> taken;
    ForEachField(message, [&]<class Field>(const char*, int number, const Field&, auto change) {
      if (number != found) return;
      if constexpr (ProtoMessage<Field>) {
        change([&](Field& field) { taken = MergeBinary(payload, field); });
      } else if constexpr (ProtoList<Field>) {
        if constexpr (!std::is_arithmetic_v<typename Field::value_type>)
          change([&](Field& list) { taken = MergeBinary(payload, AddItem(list)); });
      }
    });
    return taken;
  });
}

template <class Message>
Message Parse(std::string_view bytes, const std::string& source, std::string_view what,
              FunctionRef<void(const Json&)> check_json) {
  if (std::ssize(bytes) > kMaxStoredBytes) {
    Fail(Code::kBadFile, "{} has {} bytes; the limit is {}", source, bytes.size(), kMaxStoredBytes);
  }
  const auto check_version = [&](int64_t version) {
    if (version <= kVersion) return;
    Fail(Code::kUnsupported, "{} is {} of version {}; this mx reads up to version {}", source, what,
         version, kVersion);
  };

  Message message;
  if (IsText(bytes)) {
    const Json json = Json::Parse(bytes, source, kMaxJsonValues<Message>);
    if (json["version"]) check_version(json["version"].Integer(1, UINT32_MAX));
    ItemCounter(source).Count(json.Value());
    check_json(json);
    if (!json) json.Reject(what);
    FromJson(json, message);
    return message;
  }
  ItemCounter(source).CountBinary<Message>(bytes);
  if (!MergeBinary(bytes, message) || message.version() == 0) {
    Fail(Code::kBadFile, "{} is not {} in binary or JSON form, or is cut short", source, what);
  }
  check_version(message.version());
  message.clear_version();
  return message;
}

template <class Message>
std::string SerializeMessage(const Message& message, Encoding encoding) {
  Message ending;
  ending.set_version(kVersion);
  if (encoding == Encoding::kBinary)
    return message.SerializeAsString() + ending.SerializeAsString();
  std::string text;
  AppendJson(message, text);
  text.pop_back();
  text += std::format("{}\"version\":{}}}\n", text.size() > 1 ? "," : "", kVersion);
  if (std::ssize(text) > kMaxStoredBytes) {
    Fail(Code::kUnsupported,
         "as JSON it takes more than the limit of {} bytes; use the binary form", kMaxStoredBytes);
  }
  return text;
}

}  // namespace

proto::ExpertMap ParseExpertMap(std::string_view bytes, const std::string& source) {
  // The message cannot tell an empty list from a missing one, which means the opposite.
  const auto refuse_empty_lists = [](const Json& map) {
    map["placements"].ForEachItem([](const Json& placement) {
      for (const char* key : {"layers", "experts"}) {
        const Json list = placement[key];
        if (list && list.Size() == 0) list.Reject("a list of numbers, or left out to mean all");
        list.ForEachItem([](const Json& index) { index.Integer(0, INT32_MAX); });
      }
    });
  };
  return Parse<proto::ExpertMap>(bytes, source, "an expert map", refuse_empty_lists);
}

proto::ExpertMap CopyOf(const proto::ExpertMap& map) {
  proto::ExpertMap copy;
  if (!MergeBinary(map.SerializeAsString(), copy)) Fail(Code::kInternal, "a map cannot be copied");
  return copy;
}

proto::RoutingProfile ParseProfile(std::string_view bytes, const std::string& source) {
  return Parse<proto::RoutingProfile>(bytes, source, "a routing profile", [](const Json&) {});
}

std::string Serialize(const proto::ExpertMap& map, Encoding encoding) {
  return SerializeMessage(map, encoding);
}

std::string Serialize(const proto::RoutingProfile& profile, Encoding encoding) {
  return SerializeMessage(profile, encoding);
}

}  // namespace mx
