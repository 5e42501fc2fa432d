#include "checkpoint/conversions.h"

#include <algorithm>
#include <mdspan>
#include <mutex>
#include <ranges>
#include <utility>
#include <vector>

#include "checkpoint/rounding.h"

namespace mx {
namespace {

void SampleStart(const MatrixSource& matrix, std::span<std::byte> out) {
  if (matrix.file)
    matrix.file->Sample(matrix.offset, out.first(std::min(std::ssize(out), matrix.bytes())));
}

class UnitConversion : public ByteSource {
 public:
  UnitConversion(int64_t unit_bytes, ConvertUnits convert, std::vector<MatrixSource> samples)
      : unit_bytes_(unit_bytes), convert_(std::move(convert)), samples_(std::move(samples)) {}

  void Sample(int64_t offset, std::span<std::byte> out) const override {
    if (samples_.empty()) return ReadAt(offset, out);
    const size_t share = out.size() / samples_.size();
    for (const auto& [i, sample] : std::views::enumerate(samples_))
      SampleStart(sample, out.subspan(i * share, share));
  }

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
  std::vector<MatrixSource> samples_;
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
    SampleStart(sample_, out);
  }

 private:
  int64_t bytes_;
  std::function<void(std::byte*)> convert_;
  MatrixSource sample_;
  mutable std::mutex mutex_;
  mutable Buffer converted_;
  mutable int64_t unread_ = 0;
};

// Row r of the result is the matrix's row stored_row(r), which lies near those of its neighbours.
template <class StoredRow>
MatrixSource PickRows(const MatrixSource& matrix, int64_t rows, StoredRow stored_row) {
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
  return {matrix.file ? ConvertedInUnits(matrix.row_bytes(), convert) : nullptr, 0, matrix.type,
          rows, matrix.columns};
}

}  // namespace

std::shared_ptr<const ByteSource> ConvertedInUnits(int64_t unit_bytes, ConvertUnits convert,
                                                   std::vector<MatrixSource> samples) {
  return std::make_shared<UnitConversion>(unit_bytes, std::move(convert), std::move(samples));
}

std::shared_ptr<const ByteSource> ConvertedWhole(int64_t bytes,
                                                 std::function<void(std::byte*)> convert,
                                                 MatrixSource sample) {
  return std::make_shared<WholeConversion>(bytes, std::move(convert), std::move(sample));
}

MatrixSource WithPairing(Pairing wanted, const MatrixSource& matrix, int64_t head_size,
                         int64_t turned) {
  const int64_t half = turned / 2;
  return PickRows(matrix, matrix.rows, [=](int64_t row) {
    const int64_t at = row % head_size - (head_size - turned);
    if (at < 0) return row;
    return row - at +
           (wanted == Pairing::kHalves ? at % half * 2 + at / half : at / 2 + at % 2 * half);
  });
}

MatrixSource EveryOtherRow(const MatrixSource& matrix, int64_t first) {
  return PickRows(matrix, matrix.rows / 2, [=](int64_t row) { return first + 2 * row; });
}

MatrixSource Transposed(const MatrixSource& matrix, int64_t first, int64_t step) {
  MatrixSource turned = {nullptr, 0,
                         HasBlocks(matrix.type) ? FinestBlocks(matrix.rows) : matrix.type,
                         matrix.columns / step, matrix.rows};
  if (!matrix.file) return turned;
  const auto convert = [=](std::byte* out) {
    constexpr int64_t kStrip = 2 * kBlock;
    std::vector<float> stored(kStrip * matrix.columns);
    const std::mdspan values(stored.data(), kStrip, matrix.columns);
    for (int64_t row = 0; row < matrix.rows; row += kStrip) {
      const MatrixSource strip = matrix.Slice(row, std::min(kStrip, matrix.rows - row));
      strip.ReadAsFloats(stored.data());
      if (!AllFinite(stored)) Fail(Code::kNumeric, "a weight is not finite");
      for (int64_t to = 0; to < turned.rows; ++to) {
        std::array<float, kStrip> column{};
        for (int64_t i = 0; i < strip.rows; ++i) column[i] = values[i, first + to * step];
        RoundValues(turned.type, column.data(), strip.rows,
                    out + to * turned.row_bytes() + StoredBytes(turned.type, row));
      }
    }
  };
  turned.file = ConvertedWhole(turned.bytes(), convert, matrix);
  return turned;
}

}  // namespace mx
