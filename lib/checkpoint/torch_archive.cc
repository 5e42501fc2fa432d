#include "checkpoint/torch_archive.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <utility>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/zip_folder.h"
#include "checkpoint/pickle.h"

namespace mx {
namespace {

constexpr int64_t kMaxPickleBytes = 64 << 20;

// A tensor that is not stored in row-major order, as if it were. Any few rows of it may be spread
// over its whole storage, so it is put in order at the first read and held until all has been read.
class StridedTensor : public ByteSource {
 public:
  StridedTensor(std::shared_ptr<const File> storage, PickledTensor view, int64_t value_bytes,
                int64_t reach)
      : storage_(std::move(storage)),
        view_(std::move(view)),
        value_bytes_(value_bytes),
        reach_(reach) {}

  void ReadAt(int64_t offset, std::span<std::byte> out) const override {
    const std::lock_guard lock(mutex_);
    if (ordered_.empty()) {
      ordered_ = ReadInOrder();
      unread_ = std::ssize(ordered_);
    }
    std::copy_n(ordered_.begin() + offset, out.size(), out.begin());
    unread_ -= std::ssize(out);
    if (unread_ <= 0) ordered_ = std::vector<std::byte>();
  }

  void Sample(int64_t /*offset*/, std::span<std::byte> out) const override {
    storage_->ReadAt(view_.offset * value_bytes_,
                     out.first(std::min(std::ssize(out), reach_ * value_bytes_)));
  }

 private:
  std::vector<std::byte> ReadInOrder() const {
    std::vector<std::byte> stored(reach_ * value_bytes_);
    storage_->ReadAt(view_.offset * value_bytes_, stored);
    int64_t bytes = value_bytes_;
    for (const int64_t extent : view_.shape) bytes = CheckedProduct(bytes, extent);
    std::vector<std::byte> ordered(bytes);
    Gather(stored.data(), 0, ordered.data());
    return ordered;
  }

  // Returns the end of what it wrote.
  std::byte* Gather(const std::byte* from, size_t dimension, std::byte* to) const {
    const bool innermost = dimension + 1 == view_.shape.size();
    for (int64_t i = 0; i < view_.shape[dimension]; ++i) {
      const std::byte* item = from + i * view_.strides[dimension] * value_bytes_;
      to = innermost ? std::copy_n(item, value_bytes_, to) : Gather(item, dimension + 1, to);
    }
    return to;
  }

  std::shared_ptr<const File> storage_;
  PickledTensor view_;
  int64_t value_bytes_;
  int64_t reach_;
  mutable std::mutex mutex_;
  mutable std::vector<std::byte> ordered_;
  mutable int64_t unread_ = 0;
};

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
  const std::optional<DType> type = FindDType(view.type_name);
  if (!type || std::ranges::count(view.shape, 0) > 0) return tensor;

  const int64_t value_bytes = BytesPerValue(*type);
  const int64_t room = storage->size() / value_bytes - view.offset;
  int64_t reach = 1;
  for (size_t d = 0; d < view.shape.size() && reach <= room; ++d) {
    reach += std::min(room, CheckedProduct(view.shape[d] - 1, view.strides[d]));
  }
  if (reach > room) {
    Fail(Code::kBadFile, archive, ": tensor ", name, " runs past the end of its storage");
  }
  if (IsRowMajor(view)) {
    tensor.offset = view.offset * value_bytes;
  } else {
    tensor.bytes = std::make_shared<StridedTensor>(storage, view, value_bytes, reach);
  }
  return tensor;
}

}  // namespace

TensorIndex ReadTorchArchive(std::shared_ptr<const File> file) {
  if (file->StartsWith("\x80")) {
    Fail(Code::kUnsupported, file->name(), " is a bare pickle, as PyTorch wrote before 1.6;",
         " save it again, or use the model's safetensors");
  }
  if (!StartsLikeZip(*file)) {
    Fail(Code::kBadFile, file->name(), " is cut short or is not a PyTorch archive");
  }
  const std::shared_ptr<const Folder> archive = OpenZipFolder(std::move(file));
  const auto open = [&](const std::string& member) {
    if (!archive->Has(member)) Fail(Code::kBadFile, archive->name(), " lacks the record ", member);
    return archive->Open(member);
  };
  if (archive->Has("byteorder") && !open("byteorder")->StartsWith("little")) {
    Fail(Code::kUnsupported, archive->name(), " was written on a big-endian machine");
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
