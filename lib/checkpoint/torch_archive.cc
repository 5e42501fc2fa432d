#include "checkpoint/torch_archive.h"

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/zip_folder.h"
#include "checkpoint/conversions.h"
#include "checkpoint/pickle.h"
#include "checkpoint/safetensors.h"

namespace mx {
namespace {

constexpr int64_t kMaxPickleBytes = 64 << 20;

// Returns the end of what it wrote.
std::byte* Gather(const PickledTensor& view, int64_t value_bytes, const std::byte* from,
                  size_t dimension, std::byte* to) {
  const bool innermost = dimension + 1 == view.shape.size();
  for (int64_t i = 0; i < view.shape[dimension]; ++i) {
    const std::byte* item = from + i * view.strides[dimension] * value_bytes;
    to = innermost ? std::copy_n(item, value_bytes, to)
                   : Gather(view, value_bytes, item, dimension + 1, to);
  }
  return to;
}

// `reach` counts the storage's values from the view's first to its last.
std::shared_ptr<const ByteSource> InRowMajorOrder(const PickledTensor& view,
                                                  const std::shared_ptr<const File>& storage,
                                                  int64_t reach) {
  const int64_t value_bytes = ValueBytes(view.type_name);
  const int64_t start = view.offset * value_bytes;
  const auto convert = [=](std::byte* out) {
    std::vector<std::byte> stored(reach * value_bytes);
    storage->ReadAt(start, stored);
    Gather(view, value_bytes, stored.data(), 0, out);
  };
  const std::optional<DType> type = FindDType(view.type_name);
  return ConvertedWhole(CountValues(view.shape) * value_bytes, convert,
                        type ? MatrixSource{storage, start, *type, 1, reach} : MatrixSource());
}

bool IsRowMajor(const PickledTensor& view) {
  int64_t stride = 1;
  for (size_t d = view.shape.size(); d-- > 0; stride = CheckedProduct(stride, view.shape[d])) {
    if (view.shape[d] > 1 && view.strides[d] != stride) return false;
  }
  return true;
}

StoredTensor Locate(const std::string& name, const PickledTensor& view,
                    const std::shared_ptr<const File>& storage, const std::string& archive) {
  StoredTensor tensor = {archive, storage, 0, view.type_name, view.shape};
  // Tensors of other types, and empty ones, are refused if the model asks for them.
  const int64_t value_bytes = ValueBytes(view.type_name);
  if (value_bytes == 0 || std::ranges::count(view.shape, 0) > 0) return tensor;

  const int64_t room = storage->size() / value_bytes - view.offset;
  int64_t reach = 1;
  for (size_t d = 0; d < view.shape.size() && reach <= room; ++d) {
    reach += std::min(room, CheckedProduct(view.shape[d] - 1, view.strides[d]));
  }
  if (reach > room) {
    Fail(Code::kBadFile, "{}: tensor {} runs past the end of its storage", archive, name);
  }
  // A few stored bytes could otherwise stand for any amount of memory.
  if (CountValues(view.shape) > reach) {
    Fail(Code::kUnsupported,
         "{}: tensor {} is a view that repeats its values; make it contiguous and save it again",
         archive, name);
  }
  if (IsRowMajor(view)) {
    tensor.offset = view.offset * value_bytes;
  } else {
    tensor.bytes = InRowMajorOrder(view, storage, reach);
  }
  return tensor;
}

}  // namespace

TensorIndex ReadTorchArchive(std::shared_ptr<const File> file) {
  if (file->StartsWith("\x80")) {
    Fail(Code::kUnsupported,
         "{} is a bare pickle, as PyTorch wrote before 1.6; save it again, or use the model's "
         "safetensors",
         file->name());
  }
  if (!StartsLikeZip(*file)) {
    Fail(Code::kBadFile, "{} is cut short or is not a PyTorch archive", file->name());
  }
  const std::shared_ptr<const Folder> archive = OpenZipFolder(std::move(file));
  const auto open = [&](const std::string& member) {
    if (!archive->Has(member))
      Fail(Code::kBadFile, "{} lacks the record {}", archive->name(), member);
    return archive->Open(member);
  };
  if (archive->Has("byteorder") && !open("byteorder")->StartsWith("little")) {
    Fail(Code::kUnsupported, "{} was written on a big-endian machine", archive->name());
  }

  const std::shared_ptr<const File> pickle = open("data.pkl");
  std::map<std::string, std::shared_ptr<const File>> storages;
  TensorIndex tensors;
  for (const auto& [name, view] :
       ReadPickledTensors(pickle->ReadAll(kMaxPickleBytes), pickle->name())) {
    std::shared_ptr<const File>& storage = storages[view.storage_key];
    if (!storage) storage = open("data/" + view.storage_key);
    tensors.emplace(name, Locate(name, view, storage, archive->name()));
  }
  return tensors;
}

}  // namespace mx
