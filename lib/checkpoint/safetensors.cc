#include "checkpoint/safetensors.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <span>
#include <tuple>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/json.h"
#include "checkpoint/limits.h"

namespace mx {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr int64_t kLengthBytes = 8;
constexpr uint64_t kMaxHeaderBytes = 100'000'000;
constexpr int64_t kMaxExtent = int64_t{1} << 48;

[[noreturn]] void FailCut(const File& file, int64_t needed) {
  Fail(Code::kBadFile, "{} is cut short: it has {} bytes of at least {}; download it again",
       file.name(), file.size(), needed);
}

std::string ReadHeaderText(const File& file) {
  if (file.size() < kLengthBytes) FailCut(file, kLengthBytes);
  uint64_t length = 0;
  file.ReadAt(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length > kMaxHeaderBytes) {
    Fail(Code::kBadFile,
         "{} is not a safetensors file: its header would have {} bytes, and the limit is {}",
         file.name(), length, kMaxHeaderBytes);
  }
  const int64_t end = kLengthBytes + static_cast<int64_t>(length);
  if (end > file.size()) FailCut(file, end);
  std::string text(length, '\0');
  file.ReadAt(kLengthBytes, std::as_writable_bytes(std::span(text)));
  return text;
}

void CheckByteCount(const StoredTensor& tensor, std::string_view name, int64_t bytes) {
  if (HasBlocks(FindDType(tensor.type_name).value_or(DType::kF32)))
    Fail(Code::kBadFile, "{}: {} is not a safetensors type", tensor.file_name, tensor.type_name);
  const int64_t value_bytes = ValueBytes(tensor.type_name);
  if (value_bytes == 0) return;
  const int64_t expected = CheckedProduct(CountValues(tensor.shape), value_bytes);
  if (bytes != expected) {
    Fail(Code::kBadFile, "{}: tensor {} has {} bytes, but its shape needs {}", tensor.file_name,
         name, bytes, expected);
  }
}

}  // namespace

int64_t ValueBytes(std::string_view type_name) {
  if (type_name == "I32") return 4;
  if (type_name == "U8" || type_name == "F8_E4M3") return 1;
  const std::optional<DType> type = FindDType(type_name);
  return type ? InfoOf(*type).bytes : 0;
}

TensorIndex ReadSafetensorsHeader(std::shared_ptr<const File> file) {
  const std::string text = ReadHeaderText(*file);
  // Each tensor is an object. Parsing a million takes seconds, so they are counted first.
  CheckLimit(std::ranges::count(text, '{'), kMaxTensors, file->name(), "tensors");
  const int64_t data_start = kLengthBytes + std::ssize(text);

  TensorIndex tensors;
  std::vector<std::tuple<int64_t, int64_t, std::string_view>> extents;
  const Json header = Json::Parse(text, file->name());
  header.ForEachMember([&](std::string_view name, const Json& entry) {
    if (name == "__metadata__") return;
    const int64_t begin = entry["data_offsets"].Item(0).Integer(0, kMaxExtent);
    const int64_t end = entry["data_offsets"].Item(1).Integer(begin, kMaxExtent);
    StoredTensor tensor{
        file->name(), file, data_start + begin, std::string(entry["dtype"].String()), {}};
    CheckLimit(entry["shape"].Size(), kMaxDimensions, file->name(), "dimensions in a tensor");
    entry["shape"].ForEachItem(
        [&](const Json& extent) { tensor.shape.push_back(extent.Integer(0, kMaxExtent)); });
    CheckByteCount(tensor, name, end - begin);
    tensors.emplace(name, std::move(tensor));
    extents.emplace_back(begin, end, name);
  });

  std::ranges::sort(extents);
  int64_t covered = 0;
  for (const auto& [begin, end, name] : extents) {
    if (begin != covered) {
      Fail(Code::kBadFile, "{}: tensor {} overlaps another or leaves a gap", file->name(), name);
    }
    covered = end;
  }
  const int64_t file_end = data_start + covered;
  if (file_end > file->size()) FailCut(*file, file_end);
  if (file_end < file->size()) {
    Fail(Code::kBadFile, "{} has {} stray bytes after its last tensor", file->name(),
         file->size() - file_end);
  }
  return tensors;
}

}  // namespace mx
