// The messages of experts.proto in proto3's JSON mapping. `version` is left to the caller.
#pragma once

#include <charconv>
#include <cmath>
#include <limits>
#include <string>
#include <utility>

#include <boost/json/value.hpp>

#include "base/error.h"
#include "base/json.h"
#include "proto/fields.h"
#include "proto/lists.h"

namespace mx {

inline std::string LowerCamelCase(std::string name) {
  for (size_t at = 0; (at = name.find('_')) != std::string::npos;)
    name.erase(at, 1)[at] -= 'a' - 'A';
  return name;
}

template <class Number>
Number NumberFromJson(const Json& json) {
  Number number{};
  if (json.IsString()) {
    const std::string_view text = json.String();
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error != std::errc() || end != text.data() + text.size()) json.Reject("a number");
    return number;
  }
  if constexpr (std::is_integral_v<Number>) {
    const int64_t* whole = json.Value().if_int64();
    if (whole != nullptr && std::in_range<Number>(*whole)) return static_cast<Number>(*whole);
    constexpr auto kMax = std::min<int64_t>(std::numeric_limits<Number>::max(), int64_t{1} << 53);
    return static_cast<Number>(json.Integer(-kMax, kMax));
  }
  return static_cast<Number>(json.Number());
}

template <class Value>
void FromJson(const Json& json, Value& value) {
  if constexpr (ProtoMessage<Value>) {
    json.ForEachMember([&](std::string_view key, const Json& member) {
      bool known = key == "version" && requires { value.version(); };
      ForEachField(value, [&](const char* name, int, const auto&, auto change) {
        if (known || (key != name && key != LowerCamelCase(name))) return;
        known = true;
        if (member) change([&](auto& field) { FromJson(member, field); });
      });
      if (!known) Fail(Code::kBadFile, "{} is not a known key", member.Where());
    });
  } else if constexpr (ProtoList<Value>) {
    const auto add = [&](const Json& item) {
      if (item) FromJson(item, AddItem(value));
    };
    json.IsArray() ? json.ForEachItem(add) : add(json);
  } else if constexpr (std::is_arithmetic_v<Value>) {
    value = NumberFromJson<Value>(json);
  } else {
    value = json.String();
  }
}

// It is written as text: a tree of a large profile would take many times its memory.
template <class Value>
void AppendJson(const Value& value, std::string& out) {
  const auto separate = [&] { out.append(out.ends_with('{') || out.ends_with('[') ? "" : ","); };
  if constexpr (ProtoMessage<Value>) {
    out += '{';
    ForEachField(value, [&]<class Field>(const char* name, int, const Field& field, auto) {
      if constexpr (ProtoList<Field>) {
        if (field.empty()) return;
      } else if constexpr (!ProtoMessage<Field>) {
        if (field == Field()) return;
      }
      separate();
      AppendJson(field, out.append("\"").append(name).append("\":"));
    });
    out += '}';
  } else if constexpr (ProtoList<Value>) {
    out += '[';
    for (const auto& item : value) {
      separate();
      AppendJson(item, out);
    }
    out += ']';
  } else if constexpr (std::is_integral_v<Value>) {
    const char* quote = sizeof value == sizeof(int64_t) ? "\"" : "";
    out.append(quote).append(std::to_string(value)).append(quote);
  } else {
    if constexpr (std::is_floating_point_v<Value>) {
      if (std::isnan(value)) return void(out += "\"NaN\"");
      if (std::isinf(value)) return void(out += value > 0 ? "\"Infinity\"" : "\"-Infinity\"");
    }
    out += JsonText(JsonValue(value));
  }
}

}  // namespace mx
