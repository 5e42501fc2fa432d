#include <algorithm>
#include <cstring>
#include <format>
#include <utility>

#include <boost/json/value.hpp>

#include "checkpoint/gguf.h"
#include "checkpoint/limits.h"

namespace mx {
namespace {

constexpr int64_t kMaxGgufHeaderBytes = 128 << 20;
constexpr int64_t kMaxGgufKeys = 1 << 16;
// In all the lists together.
constexpr int64_t kMaxGgufItems = 1 << 22;

// The types that mx does not run, so that they can be refused by name.
constexpr std::pair<uint32_t, std::string_view> kOtherTypes[] = {
    {9, "Q8_1"},   {15, "Q8_K"},  {16, "IQ2_XXS"}, {17, "IQ2_XS"}, {18, "IQ3_XXS"}, {19, "IQ1_S"},
    {21, "IQ3_S"}, {22, "IQ2_S"}, {24, "I8"},      {25, "I16"},    {26, "I32"},     {27, "I64"},
    {28, "F64"},   {29, "IQ1_M"}, {34, "TQ1_0"},   {35, "TQ2_0"},  {40, "NVFP4"}};

std::string TypeName(uint32_t id) {
  for (const DTypeInfo& info : kDTypes) {
    if (std::cmp_equal(info.gguf_id, id)) return std::string(info.name);
  }
  const auto* other =
      std::ranges::find(kOtherTypes, id, [](const auto& type) { return type.first; });
  return other == std::end(kOtherTypes) ? std::format("number {}", id) : std::string(other->second);
}

class HeaderReader {
 public:
  explicit HeaderReader(const File& file) : file_(file) {}

  int64_t position() const { return position_; }

  [[noreturn]] void FailCut() const {
    Fail(Code::kBadFile, "{} is cut short, at {} bytes; download it again", file_.name(),
         file_.size());
  }

  // Valid until the next call.
  std::string_view Bytes(uint64_t count) {
    constexpr int64_t kReadAhead = 256 << 10;
    if (std::cmp_greater(count, file_.size() - position_)) FailCut();
    const auto size = static_cast<int64_t>(count);
    if (size > kMaxGgufHeaderBytes - position_) {
      Fail(Code::kBadFile, "{} has a header of more than the limit of {} bytes", file_.name(),
           kMaxGgufHeaderBytes);
    }
    if (position_ + size > window_start_ + std::ssize(window_)) {
      window_start_ = position_;
      window_.resize(std::min(size + kReadAhead, file_.size() - position_));
      file_.ReadAt(position_, std::as_writable_bytes(std::span(window_)));
    }
    return std::string_view(window_).substr(
        std::exchange(position_, position_ + size) - window_start_, size);
  }

  template <class Number>
  Number Read() {
    Number value{};
    std::memcpy(&value, Bytes(sizeof value).data(), sizeof value);
    return value;
  }

  std::string String() { return std::string(Bytes(Read<uint64_t>())); }

  int64_t Count(int64_t limit, const char* things) {
    const auto count = Read<uint64_t>();
    CheckLimit(count, limit, file_.name(), things);
    return static_cast<int64_t>(count);
  }

  JsonValue Value(const std::string& key) {
    const auto type = Read<uint32_t>();
    if (type != std::to_underlying(GgufValue::kArray)) return Scalar(type, key);
    const auto item_type = Read<uint32_t>();
    if (item_type == std::to_underlying(GgufValue::kU8)) {
      return JsonObject{{"bytes", Bytes(Read<uint64_t>())}};
    }
    JsonArray list;
    const int64_t count = Count(kMaxGgufItems, "list items");
    CheckLimit(items_ += count, kMaxGgufItems, file_.name(), "list items");
    for (int64_t left = count; left > 0; --left) list.push_back(Scalar(item_type, key));
    return list;
  }

 private:
  JsonValue Scalar(uint32_t type, const std::string& key) {
    switch (static_cast<GgufValue>(std::min(type, 255U))) {
      case GgufValue::kU8:
        return Read<uint8_t>();
      case GgufValue::kI8:
        return Read<int8_t>();
      case GgufValue::kU16:
        return Read<uint16_t>();
      case GgufValue::kI16:
        return Read<int16_t>();
      case GgufValue::kU32:
        return Read<uint32_t>();
      case GgufValue::kI32:
        return Read<int32_t>();
      case GgufValue::kU64:
        return Read<uint64_t>();
      case GgufValue::kI64:
        return Read<int64_t>();
      case GgufValue::kF32:
        return Read<float>();
      case GgufValue::kF64:
        return Read<double>();
      case GgufValue::kBool:
        return Read<uint8_t>() != 0;
      case GgufValue::kString:
        return JsonValue(Bytes(Read<uint64_t>()));
      default:
        Fail(Code::kBadFile, "{}: {} has a value of type {}, which is unknown or a list of lists",
             file_.name(), key.substr(0, 100), type);
    }
  }

  const File& file_;
  int64_t position_ = 0;
  int64_t items_ = 0;
  int64_t window_start_ = 0;
  std::string window_;
};

// The offset is left counting from the start of the data.
void ReadTensorRecord(HeaderReader& reader, const std::shared_ptr<const File>& file,
                      TensorIndex& tensors) {
  constexpr uint32_t kMaxRank = 4;
  const std::string name = reader.String();
  const auto bounded = [&](uint64_t value, uint64_t max) {
    if (value > max)
      Fail(Code::kBadFile, "{}: the record of tensor {} is damaged", file->name(),
           name.substr(0, 100));
    return static_cast<int64_t>(value);
  };
  StoredTensor tensor = {file->name(), file, 0, "",
                         Shape(bounded(reader.Read<uint32_t>(), kMaxRank))};
  std::generate(tensor.shape.rbegin(), tensor.shape.rend(),
                [&] { return bounded(reader.Read<uint64_t>(), INT32_MAX); });
  tensor.type_name = TypeName(reader.Read<uint32_t>());
  tensor.offset = bounded(reader.Read<uint64_t>(), uint64_t{1} << 48);
  if (!tensors.emplace(name, std::move(tensor)).second) {
    Fail(Code::kBadFile, "{} has the tensor {} twice", file->name(), name);
  }
}

// Tensors of other types are refused by name if the model asks for them.
int64_t KnownBytes(const std::string& name, const StoredTensor& tensor) {
  const std::optional<DType> type = FindDType(tensor.type_name);
  if (!type) return 0;
  const DTypeInfo& info = InfoOf(*type);
  if ((tensor.shape.empty() ? 1 : tensor.shape.back()) % info.values != 0) {
    Fail(Code::kBadFile, "{}: the rows of tensor {} are not whole blocks of {}", tensor.file_name,
         name, info.name);
  }
  return CheckedProduct(CountValues(tensor.shape) / info.values, info.bytes);
}

std::string PartEnding(int64_t index, int64_t count) {
  return std::format("-{:05}-of-{:05}.gguf", index + 1, count);
}

}  // namespace

Gguf ReadGguf(const std::shared_ptr<const File>& file) {
  HeaderReader reader(*file);
  if (reader.Bytes(kGgufMagic.size()) != kGgufMagic)
    Fail(Code::kBadFile, "{} is not a GGUF file", file->name());
  if (const auto version = reader.Read<uint32_t>(); version != 2 && version != 3) {
    if (version % 65536 == 0)
      Fail(Code::kUnsupported, "{} is for big-endian machines", file->name());
    Fail(Code::kUnsupported, "{} is GGUF version {}; mx reads 2 and 3", file->name(), version);
  }
  const int64_t tensor_count = reader.Count(kMaxTensors, "tensors");
  JsonObject values;
  for (int64_t left = reader.Count(kMaxGgufKeys, "keys"); left > 0; --left) {
    const std::string key = reader.String();
    if (!values.emplace(key, reader.Value(key)).second)
      Fail(Code::kBadFile, "{} has the key {} twice", file->name(), key);
  }
  Gguf gguf = {Json::Of(std::move(values), file->name()), {}};
  for (int64_t i = 0; i < tensor_count; ++i) ReadTensorRecord(reader, file, gguf.tensors);

  const Json alignment = gguf.metadata["general.alignment"];
  const int64_t data_start =
      RoundUp(reader.position(), alignment ? alignment.Integer(1, 1 << 24) : kGgufAlignment);
  for (auto& [name, tensor] : gguf.tensors) {
    tensor.offset += data_start;
    if (KnownBytes(name, tensor) > file->size() - tensor.offset) reader.FailCut();
  }
  return gguf;
}

Gguf ReadGgufParts(const std::shared_ptr<const File>& file) {
  Gguf whole = ReadGguf(file);
  const Json stated = whole.metadata["split.count"];
  const int64_t count = stated ? stated.Integer(0, kMaxShards) : 0;
  if (count <= 1) return whole;
  const int64_t own = whole.metadata["split.no"].Integer(0, count - 1);
  const std::string ending = PartEnding(own, count);
  if (!file->name().ends_with(ending)) {
    Fail(Code::kNotFound,
         "{} is part {} of {}; the others are found by name, so its own must end in {}",
         file->name(), own + 1, count, ending);
  }
  const std::string stem = file->name().substr(0, file->name().size() - ending.size());
  for (int64_t index = 0; index < count; ++index) {
    if (index == own) continue;
    const std::string name = stem + PartEnding(index, count);
    if (!Exists(name))
      Fail(Code::kNotFound, "{}, part {} of {}, is missing", name, index + 1, count);
    Gguf part = ReadGguf(std::make_shared<File>(name));
    part.metadata["split.no"].Integer(index, index);
    if (index == 0) whole.metadata = part.metadata;
    whole.tensors.merge(part.tensors);
    CheckLimit(whole.tensors.size(), kMaxTensors, file->name(), "tensors in all its parts");
    if (part.tensors.empty()) continue;
    Fail(Code::kBadFile, "{} has the tensor {}, as another part does", name,
         part.tensors.begin()->first);
  }
  return whole;
}

}  // namespace mx
