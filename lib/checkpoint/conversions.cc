#include "checkpoint/conversions.h"

#include <algorithm>
#include <mutex>
#include <utility>
#include <vector>

namespace mx {
namespace {

class UnitConversion : public ByteSource {
 public:
  UnitConversion(int64_t unit_bytes, ConvertUnits convert)
      : unit_bytes_(unit_bytes), convert_(std::move(convert)) {}

  void ReadAt(int64_t offset, std::span<std::byte> out) const override {
    const int64_t lead = offset % unit_bytes_;
    const int64_t count = CeilDiv(lead + std::ssize(out), unit_bytes_);
    if (count * unit_bytes_ == std::ssize(out))
      return convert_(offset / unit_bytes_, count, out.data());
    std::vector<std::byte> whole(count * unit_bytes_);
    convert_(offset / unit_bytes_, count, whole.data());
    std::copy_n(whole.begin() + lead, out.size(), out.begin());
  }

 private:
  int64_t unit_bytes_;
  ConvertUnits convert_;
};

class WholeConversion : public ByteSource {
 public:
  WholeConversion(int64_t bytes, std::function<void(std::byte*)> convert, MatrixSource sample)
      : bytes_(bytes), convert_(std::move(convert)), sample_(std::move(sample)) {}

  void ReadAt(int64_t offset, std::span<std::byte> out) const override {
    const std::lock_guard lock(mutex_);
    if (unread_ <= 0) {
      Buffer converted(bytes_);
      convert_(converted.data());
      converted_ = std::move(converted);
      unread_ = bytes_;
    }
    std::copy_n(converted_.data() + offset, out.size(), out.begin());
    unread_ -= std::ssize(out);
    if (unread_ <= 0) converted_ = {};
  }

  void Sample(int64_t /*offset*/, std::span<std::byte> out) const override {
    sample_.file->ReadAt(sample_.offset, out.first(std::min(std::ssize(out), sample_.bytes())));
  }

 private:
  int64_t bytes_;
  std::function<void(std::byte*)> convert_;
  MatrixSource sample_;
  mutable std::mutex mutex_;
  mutable Buffer converted_;
  mutable int64_t unread_ = 0;
};

}  // namespace

std::shared_ptr<const ByteSource> ConvertedInUnits(int64_t unit_bytes, ConvertUnits convert) {
  return std::make_shared<UnitConversion>(unit_bytes, std::move(convert));
}

std::shared_ptr<const ByteSource> ConvertedWhole(int64_t bytes,
                                                 std::function<void(std::byte*)> convert,
                                                 MatrixSource sample) {
  return std::make_shared<WholeConversion>(bytes, std::move(convert), std::move(sample));
}

MatrixSource WithPairing(Pairing wanted, const MatrixSource& matrix, int64_t head_size) {
  const int64_t half = head_size / 2;
  const auto stored_row = [=](int64_t row) {
    const int64_t at = row % head_size;
    return row - at +
           (wanted == Pairing::kHalves ? at % half * 2 + at / half : at / 2 + at % 2 * half);
  };
  const auto convert = [=](int64_t first, int64_t count, std::byte* out) {
    int64_t lowest = matrix.rows;
    int64_t highest = 0;
    for (int64_t row = first; row < first + count; ++row) {
      lowest = std::min(lowest, stored_row(row));
      highest = std::max(highest, stored_row(row));
    }
    const MatrixSource part = matrix.Slice(lowest, highest + 1 - lowest);
    const auto stored = std::make_unique_for_overwrite<std::byte[]>(part.bytes());
    part.Read(stored.get());
    for (int64_t row = first; row < first + count; ++row) {
      out = std::copy_n(stored.get() + (stored_row(row) - lowest) * part.row_bytes(),
                        part.row_bytes(), out);
    }
  };
  return {ConvertedInUnits(matrix.row_bytes(), convert), 0, matrix.type, matrix.rows,
          matrix.columns};
}

}  // namespace mx
