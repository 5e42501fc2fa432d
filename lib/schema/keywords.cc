#include "schema/keywords.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <deque>
#include <string_view>

#include <boost/json/value.hpp>

#include "base/error.h"
#include "text/utf8.h"

namespace mx::schema {
namespace {

constexpr int64_t kMaxSubschemas = 20'000;
constexpr int64_t kMaxLiteralBytes = 1 << 20;

constexpr std::string_view kAnnotations[] = {
    "$anchor",          "$comment",      "$defs",    "$id",         "$schema",    "contentEncoding",
    "contentMediaType", "contentSchema", "default",  "definitions", "deprecated", "description",
    "example",          "examples",      "readOnly", "title",       "writeOnly"};
// Formats that rule out no value that would be written.
constexpr std::string_view kOpenFormats[] = {"binary", "double", "float", "password", "path"};

constexpr std::pair<std::string_view, uint32_t> kTypes[] = {
    {"array", Bit(Kind::kArray)},    {"boolean", Bit(Kind::kTrue) | Bit(Kind::kFalse)},
    {"integer", Bit(Kind::kNumber)}, {"null", Bit(Kind::kNull)},
    {"number", Bit(Kind::kNumber)},  {"object", Bit(Kind::kObject)},
    {"string", Bit(Kind::kString)}};

template <class Names>
bool IsAmong(std::string_view name, const Names& names) {
  return std::ranges::contains(names, name);
}

long double ExactNumber(const Json& number) {
  const JsonValue& value = number.Value();
  if (value.is_uint64()) return static_cast<long double>(value.get_uint64());
  if (value.is_int64()) return static_cast<long double>(value.get_int64());
  return number.Number();
}

int64_t ReadCount(const Json& count) {
  constexpr double kEndless = 0x1p53;
  const double value = count.Number();
  if (value < 0 || value != std::floor(value)) count.Reject("a whole number from 0 up");
  return static_cast<int64_t>(std::min(value, kEndless));
}

void AtLeast(long double min, Subschema& out) { out.bounds.min = std::max(out.bounds.min, min); }
void AtMost(long double max, Subschema& out) { out.bounds.max = std::min(out.bounds.max, max); }

template <class Integer>
void LimitTo(Subschema& out) {
  AtLeast(std::numeric_limits<Integer>::min(), out);
  AtMost(std::numeric_limits<Integer>::max(), out);
}

void RequireList(const Json& list) {
  if (!list.IsArray()) list.Reject("a list");
}

void RequireObject(const Json& object) {
  if (!object.Value().is_object()) object.Reject("an object");
}

void ReadType(const Json& type, Subschema& out) {
  bool fractions = false;
  out.kinds = 0;
  const auto add = [&](const Json& name) {
    const auto* found = std::ranges::find_if(
        kTypes, [&](const auto& entry) { return entry.first == name.String(); });
    if (found == std::end(kTypes)) {
      name.Reject("one of " + JoinNames(kTypes, [](const auto& entry) { return entry.first; }));
    }
    out.kinds |= found->second;
    fractions |= found->first == "number";
  };
  type.IsArray() ? type.ForEachItem(add) : add(type);
  out.integers = !fractions;
}

void ReadFormat(const Json& format, Subschema& out) {
  const std::string_view name = format.String();
  if (name == "int32") return LimitTo<int32_t>(out);
  if (name == "int64") return LimitTo<int64_t>(out);
  if (IsAmong(name, kOpenFormats)) return;
  const auto found = std::ranges::find(StringFormats(), name, &StringFormat::name);
  if (found == StringFormats().end()) format.RejectAsUnsupported();
  out.format = &*found;
}

// Returns whether the keyword is one of those that hold no subschemas and no names.
bool ReadLimit(std::string_view keyword, const Json& value, Subschema& out) {
  if (keyword == "type") {
    ReadType(value, out);
  } else if (keyword == "format") {
    ReadFormat(value, out);
  } else if (keyword == "minimum") {
    AtLeast(ExactNumber(value), out);
  } else if (keyword == "maximum") {
    AtMost(ExactNumber(value), out);
  } else if (keyword == "exclusiveMinimum") {
    AtLeast(std::nextafter(ExactNumber(value), HUGE_VALL), out);
  } else if (keyword == "exclusiveMaximum") {
    AtMost(std::nextafter(ExactNumber(value), -HUGE_VALL), out);
  } else if (keyword == "minLength") {
    out.length.min = ReadCount(value);
  } else if (keyword == "maxLength") {
    out.length.max = ReadCount(value);
  } else if (keyword == "minItems") {
    out.item_count.min = ReadCount(value);
  } else if (keyword == "maxItems") {
    out.item_count.max = ReadCount(value);
  } else {
    return keyword == "uniqueItems" && !value.Bool();
  }
  return true;
}

std::string DecodePercents(std::string_view text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    uint8_t byte = 0;
    const char* const digits = text.data() + i + 1;
    const bool escape = text[i] == '%' && i + 2 < text.size() &&
                        std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    decoded += escape ? static_cast<char>(byte) : text[i];
    if (escape) i += 2;
  }
  return decoded;
}

bool HasMember(const Json& json, std::string_view key) {
  return json.Value().is_object() && json.Has(key);
}

// One step of a JSON pointer.
std::optional<Json> Descend(const Json& from, std::string_view step) {
  if (from.IsArray()) {
    uint32_t index = 0;
    const auto [end, error] = std::from_chars(step.data(), step.data() + step.size(), index);
    const bool valid = error == std::errc() && end == step.data() + step.size();
    return valid && index < from.Size() ? std::optional(from.Item(index)) : std::nullopt;
  }
  const std::string key = ReplaceAll(ReplaceAll(step, "~1", "/"), "~0", "~");
  return HasMember(from, key) ? std::optional(from[key]) : std::nullopt;
}

bool StartsResource(const Json& json) {
  return HasMember(json, "$id") && json["$id"].IsString() && !json["$id"].String().starts_with('#');
}

// Works from a queue, so that no chain of references can exhaust the stack.
class KeywordReader {
 public:
  explicit KeywordReader(const Json& root) : root_(root), resource_(root) {}

  Document Read() {
    AddSchema(root_);
    while (!tasks_.empty()) {
      const Task task = std::move(tasks_.front());
      tasks_.pop_front();
      Subschema& out = subschemas_[task.id];
      resource_ = StartsResource(out.place) ? out.place : task.resource;
      task.constant ? ReadConstant(out) : ReadSchema(out);
    }
    return SortLiterals();
  }

 private:
  struct Task {
    SubschemaId id;
    Json resource;
    bool constant;
  };

  SubschemaId AddEmpty(const Json& place) {
    if (std::ssize(subschemas_) == kMaxSubschemas) {
      Fail(Code::kInvalidArgument, "{} has more than the limit of {} subschemas", root_.Where(),
           kMaxSubschemas);
    }
    subschemas_.emplace_back(place);
    return static_cast<SubschemaId>(subschemas_.size() - 1);
  }

  SubschemaId AddSchema(const Json& json) { return AddSchema(json, resource_); }

  SubschemaId AddSchema(const Json& json, const Json& resource) {
    if (!json.Value().is_object() && !json.Value().is_bool()) {
      json.Reject("a schema (an object, true or false)");
    }
    const auto [known, added] = ids_.try_emplace(&json.Value());
    if (added) {
      known->second = AddEmpty(json);
      tasks_.push_back({known->second, resource, /*constant=*/false});
    }
    return known->second;
  }

  std::vector<SubschemaId> AddSchemas(const Json& list) {
    if (!list.IsArray() || list.Size() == 0) list.Reject("a list of one or more schemas");
    std::vector<SubschemaId> ids;
    list.ForEachItem([&](const Json& item) { ids.push_back(AddSchema(item)); });
    return ids;
  }

  SubschemaId AddConstant(const Json& value) {
    tasks_.push_back({AddEmpty(value), resource_, /*constant=*/true});
    return tasks_.back().id;
  }

  SubschemaId AddReference(const Json& reference) {
    const std::string pointer = DecodePercents(reference.String());
    if (pointer != "#" && !pointer.starts_with("#/")) {
      Fail(Code::kUnsupported,
           R"({} is {}, but mx follows only references within the schema, such as "#/$defs/Name")",
           reference.Where(), reference.Text().substr(0, 120));
    }
    Json target = resource_;
    Json resource = resource_;
    for (size_t slash = pointer.find('/'); slash != pointer.npos;) {
      const size_t start = slash + 1;
      slash = pointer.find('/', start);
      const auto next = Descend(target, std::string_view(pointer).substr(start, slash - start));
      if (!next) reference.Reject("a place in the schema");
      target = *next;
      if (StartsResource(target)) resource = target;
    }
    return AddSchema(target, resource);
  }

  LiteralId AddLiteral(std::string_view text) {
    const auto [known, added] = literals_.try_emplace(text, std::ssize(literals_));
    if (added) literal_bytes_ += std::ssize(text) + 1;
    if (literal_bytes_ > kMaxLiteralBytes) {
      Fail(Code::kInvalidArgument, "{} has more than the limit of {} bytes of names and constants",
           root_.Where(), kMaxLiteralBytes);
    }
    return known->second;
  }

  // Its strings make one branch, however many they are.
  Union ReadEnum(const Json& values) {
    RequireList(values);
    Union result{values, {}};
    std::vector<LiteralId> strings;
    values.ForEachItem([&](const Json& value) {
      value.IsString() ? strings.push_back(AddLiteral(value.String()))
                       : result.branches.push_back(AddConstant(value));
    });
    if (!strings.empty()) {
      result.branches.push_back(AddEmpty(values));
      subschemas_.back().kinds = Bit(Kind::kString);
      subschemas_.back().literals = std::move(strings);
    }
    return result;
  }

  void ReadConstant(Subschema& out) {
    const Json& value = out.place;
    if (value.IsString()) {
      out.kinds = Bit(Kind::kString);
      out.literals = {AddLiteral(value.String())};
    } else if (value.Value().is_number()) {
      out.kinds = Bit(Kind::kNumber);
      out.integers = !value.Value().is_double();
      out.bounds = {ExactNumber(value), ExactNumber(value)};
    } else if (value.IsArray()) {
      out.kinds = Bit(Kind::kArray);
      out.item_count = {value.Size(), value.Size()};
      value.ForEachItem([&](const Json& item) { out.prefix_items.push_back(AddConstant(item)); });
    } else if (value.Value().is_object()) {
      out.kinds = Bit(Kind::kObject);
      value.ForEachMember([&](std::string_view name, const Json& member) {
        out.members[AddLiteral(name)] = {AddConstant(member), Presence::kRequired};
      });
      out.additional_properties = AddEmpty(value);
      subschemas_.back().kinds = 0;
    } else {
      out.kinds = Bit(!value ? Kind::kNull : value.Bool() ? Kind::kTrue : Kind::kFalse);
    }
  }

  void ReadSchema(Subschema& out) {
    if (out.place.Value().is_bool()) {
      out.kinds = out.place.Bool() ? kAllKinds : 0;
      return;
    }
    out.place.ForEachMember([&](std::string_view keyword, const Json& value) {
      if (IsAmong(keyword, kAnnotations) || keyword.starts_with("x-")) return;
      if (ReadLimit(keyword, value, out) || ReadStructure(keyword, value, out)) return;
      Fail(Code::kUnsupported, R"({} has the keyword "{}", which mx does not enforce)",
           out.place.Where(), Printable(std::string(keyword.substr(0, 120))));
    });
  }

  void Need(const Json& name, Presence presence, Subschema& out) {
    Presence& known = out.members[AddLiteral(name.String())].presence;
    known = std::max(known, presence);
  }

  bool ReadStructure(std::string_view keyword, const Json& value, Subschema& out) {
    if (keyword == "properties") {
      RequireObject(value);
      out.lists_properties = true;
      value.ForEachMember([&](std::string_view name, const Json& member) {
        out.members[AddLiteral(name)].value = AddSchema(member);
      });
    } else if (keyword == "required") {
      RequireList(value);
      value.ForEachItem([&](const Json& name) { Need(name, Presence::kRequired, out); });
    } else if (keyword == "discriminator") {
      if (out.place.Has("oneOf") || out.place.Has("anyOf")) {
        Need(value["propertyName"], Presence::kDiscriminator, out);
      }
    } else if (keyword == "additionalProperties") {
      out.additional_properties = AddSchema(value);
    } else if (keyword == "items") {
      if (value.IsArray()) value.Reject("one schema (a list of them goes in prefixItems)");
      out.items = AddSchema(value);
    } else if (keyword == "prefixItems") {
      out.prefix_items = AddSchemas(value);
    } else if (keyword == "$ref") {
      out.all_of.push_back(AddReference(value));
    } else if (keyword == "const") {
      out.all_of.push_back(AddConstant(value));
    } else if (keyword == "allOf") {
      for (const SubschemaId id : AddSchemas(value)) out.all_of.push_back(id);
    } else if (keyword == "anyOf" || keyword == "oneOf") {
      out.unions.push_back({value, AddSchemas(value), /*exclusive=*/keyword == "oneOf"});
    } else if (keyword == "enum") {
      out.unions.push_back(ReadEnum(value));
    } else {
      return false;
    }
    return true;
  }

  // UTF-8 sorts as its code points do.
  Document SortLiterals() {
    Document document;
    std::vector<LiteralId> sorted_ids(literals_.size());
    for (const auto& [text, id] : literals_) {
      CheckUtf8(text, "a string in the schema");
      sorted_ids[id] = static_cast<LiteralId>(document.literals.size());
      std::u32string& code_points = document.literals.emplace_back();
      for (std::string_view rest = text; !rest.empty();) {
        const Character character = FirstCharacter(rest);
        code_points += static_cast<char32_t>(character.code_point);
        rest.remove_prefix(character.length);
      }
    }
    for (Subschema& subschema : subschemas_) {
      for (LiteralId& id : subschema.literals) id = sorted_ids[id];
      std::ranges::sort(subschema.literals);
      for (const auto& [id, member] : std::exchange(subschema.members, {})) {
        subschema.members[sorted_ids[id]] = member;
      }
      document.subschemas.push_back(std::move(subschema));
    }
    return document;
  }

  Json root_;
  Json resource_;  // what "#" means for the subschema being read
  std::deque<Task> tasks_;
  std::deque<Subschema> subschemas_;
  std::map<const JsonValue*, SubschemaId> ids_;
  std::map<std::string_view, LiteralId> literals_;
  int64_t literal_bytes_ = 0;
};

}  // namespace

Document ReadKeywords(const Json& root) { return KeywordReader(root).Read(); }

}  // namespace mx::schema
